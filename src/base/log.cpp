#include "base/log.hpp"

#include <pthread.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "base/engine_hold.hpp"

namespace millrace {
namespace {

std::atomic<log_level> threshold{log_level::warning};

struct destination {
    /// Never destroyed, since a static context logs while the process exits.
    static destination& instance() {
        static auto* const only = new destination;
        return *only;
    }

    destination() {
        standard_error.set_level(spdlog::level::debug);
        standard_error.set_pattern("[%H:%M:%S.%e] [millrace %P] [%l] %v");
        // The thread that was logging at the moment of a fork does not exist in the child.
        pthread_atfork(nullptr, nullptr, [] { std::construct_at(&instance().mutex); });
    }

    std::mutex mutex;
    log_sink sink;
    // Not in spdlog's registry, which belongs to the application.
    spdlog::logger standard_error{"millrace", std::make_shared<spdlog::sinks::stderr_sink_st>()};
};

/// What this thread has logged while holding an engine. A plain pointer outlasts the thread's
/// destructors, which may still close a context.
using kept_lines = std::vector<std::pair<log_level, std::string>>;
thread_local kept_lines* kept = nullptr;

}  // namespace

void detail::engine_hold::write_kept_lines() noexcept {
    const std::unique_ptr<kept_lines> lines(std::exchange(kept, nullptr));
    for (const auto& [level, line] : *lines) {
        write_log(level, line);
    }
}

void set_log_sink(log_sink sink) {
    destination& to = destination::instance();
    const std::scoped_lock lock(to.mutex);
    to.sink.swap(sink);
}

void detail::set_log_level(log_level level) noexcept {
    threshold = level;
}

bool detail::log_enabled(log_level level) noexcept {
    return level >= threshold;
}

void detail::write_log(log_level level, std::string_view line) noexcept {
    constexpr std::array levels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                spdlog::level::err, spdlog::level::off};
    try {
        if (engine_hold::held()) {
            kept = kept != nullptr ? kept : new kept_lines;
            engine_hold::note_kept_line();
            kept->emplace_back(level, line);
            return;
        }
        destination& to = destination::instance();
        const std::scoped_lock lock(to.mutex);
        if (to.sink) {
            to.sink(level, line);
        } else {
            to.standard_error.log(levels.at(static_cast<std::size_t>(level)),
                                  spdlog::string_view_t(line.data(), line.size()));
        }
    } catch (...) {  // NOLINT(bugprone-empty-catch): a failing sink must not fail a transfer.
    }
}

}  // namespace millrace
