#include "memory/unmap_monitor.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <memory>
#include <system_error>
#include <thread>

#include "base/blocked_signals.hpp"
#include "base/spin.hpp"
#include "base/text.hpp"

namespace millrace::detail {
namespace {

std::mutex start_mutex;
unmap_monitor* running = nullptr;

/// The monitor's thread outlives every context, so `dlclose` must leave its code mapped.
void keep_library_loaded() noexcept {
    Dl_info library{};
    if (dladdr(&start_mutex, &library) != 0) {
        dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
    }
}

}  // namespace

unmap_monitor* unmap_monitor::get(std::string& why_not) {
    [[maybe_unused]] static const bool prepared = [] {
        keep_library_loaded();
        if (dlsym(RTLD_DEFAULT, "__lsan_do_leak_check") != nullptr) {
            static_cast<void>(std::atexit(before_leak_check));
        }
        return pthread_atfork([] { start_mutex.lock(); }, [] { start_mutex.unlock(); },
                              on_fork_in_child) == 0;
    }();
    const std::scoped_lock lock(start_mutex);
    if (running == nullptr) {
        std::unique_ptr<unmap_monitor> monitor(new unmap_monitor);
        why_not = monitor->start();
        running = why_not.empty() ? monitor.release() : nullptr;
    }
    return running;
}

/// The child has no watches and no monitor thread, and its copy of the descriptor would act on the
/// parent's memory. A context that it makes later starts a monitor of its own.
void unmap_monitor::on_fork_in_child() noexcept {
    if (unmap_monitor* inherited = std::exchange(running, nullptr)) {
        inherited->stopped_ = true;
        inherited->record(all_addresses);
        inherited->events_.close();
        inherited->mappings_.close();
        std::construct_at(&inherited->listeners_mutex_);  // The lost thread may have held it.
    }
    start_mutex.unlock();
}

/// At exit LeakSanitizer stops the threads one by one. One that is waiting for the monitor cannot
/// be stopped, so if the monitor were stopped first the process would never end.
void unmap_monitor::before_leak_check() noexcept {
    const std::scoped_lock lock(start_mutex);
    if (running != nullptr) {
        running->stopped_ = true;
        running->events_.abandon();
    }
}

std::string unmap_monitor::start() {
    try {
        const blocked_signals inherited;
        std::string why_not = events_.open();
        if (why_not.empty()) {
            // Nothing is watched until the thread has got through its start-up, which allocates.
            std::thread([this] { run(); }).detach();
            while (phase_ == 0) {
                std::this_thread::yield();
            }
        }
        return why_not;
    } catch (const std::system_error& failure) {
        return concat("the unmap monitor cannot start (", failure.what(), ")");
    }
}

/// Whoever unmaps watched memory waits for this loop, perhaps holding the allocator's locks. So it
/// never allocates, frees or logs.
void unmap_monitor::run() noexcept {
    pthread_setname_np(pthread_self(), "millrace-unmap");
    phase_ = 2;
    std::array<interval, userfault::batch_size> changed{};
    while (!stopped_) {
        if (!events_.wait(-1)) {
            continue;
        }
        // The read lets the unmapper go on and reuse the address, so lookups must know of it first.
        ++phase_;
        const int count = events_.read(changed);
        for (int i = 0; i < count; ++i) {
            record(changed[i]);
        }
        if (count < 0) {
            stopped_ = true;
            record(all_addresses);
        }
        ++phase_;
        const std::scoped_lock lock(listeners_mutex_);
        for (change_listener& listener : listeners_) {
            listener.on_changes();
        }
    }
}

void unmap_monitor::record(interval changed) noexcept {
    slot& next = ring_[recorded_ % history];
    next.begin = changed.begin;
    next.end = changed.end;
    ++recorded_;
}

userfault::coverage unmap_monitor::check(interval pages) const noexcept {
    const auto found = stopped_ ? userfault::coverage::unknown : events_.fence(pages);
    const std::uint64_t seen = phase_;
    for (int spins = 0; seen % 2 != 0 && phase_ == seen; ++spins) {
        if (spins == 100) {
            return userfault::coverage::unknown;
        }
        cpu_relax();
    }
    return found;
}

void unmap_monitor::await_recording() const noexcept {
    const std::uint64_t seen = phase_;
    for (int tries = 0; seen % 2 != 0 && phase_ == seen && !stopped_; ++tries) {
        if (tries < 16) {
            std::this_thread::yield();
        } else {  // Yielding does nothing for a monitor of lower priority.
            std::this_thread::sleep_for(std::chrono::microseconds(20));
        }
    }
}

userfault::coverage unmap_monitor::fence_patiently(interval pages) const noexcept {
    const auto deadline = std::chrono::steady_clock::now() + patience;
    for (;; std::this_thread::yield()) {
        const userfault::coverage found = events_.fence(pages);
        if (found != userfault::coverage::unknown || std::chrono::steady_clock::now() > deadline) {
            return found;
        }
    }
}

/// In doubt it reports a mapping, which costs only misses.
void unmap_monitor::report_unwatched(interval run, void (*on_new)(interval)) const {
    while (run.size() != 0 && fence_patiently(run) != userfault::coverage::whole) {
        const auto first = mappings_.around({run.begin, run.begin + 1});
        const interval mapping = first ? first->span.within(run) : run;
        if (mapping.end == run.end || fence_patiently(mapping) != userfault::coverage::whole) {
            on_new(mapping);
        }
        run.begin = mapping.end;
    }
}

std::string_view unmap_monitor::watch(interval pages, void (*on_new)(interval)) {
    if (stopped_) {
        return "the unmap monitor has stopped";
    }
    // Another thread may replace a neighbour between the query and the watch, so try again.
    int failure = 0;
    for (int tries = 0; tries < 3; ++tries) {
        const std::optional<mapping_run> run = mappings_.around(pages);
        if (!run) {
            return "the memory is not in /proc/self/maps";
        }
        if (!run->private_anonymous) {
            return "shared and file-backed memory cannot be watched";
        }
        report_unwatched(run->span, on_new);
        if (!mappings_to_spare()) {
            return "watching more memory could use up vm.max_map_count";
        }
        // Watching only `pages` would split the mapping, and make the application's mremap fail.
        failure = events_.watch(run->span);
        if (failure == 0) {
            return {};
        }
    }
    return failure == EBUSY ? "another userfaultfd owns the memory"
                            : "userfaultfd refuses the memory";
}

/// A watched mapping does not merge with the neighbours that it gets later, so each watch can leave
/// two seams. Linux does not say which seams are ours, and all of them count.
bool unmap_monitor::mappings_to_spare() {
    constexpr std::uint64_t watches_per_census = 512;
    if (watches_++ % watches_per_census == 0) {
        const mapping_census now = address_space::census();
        mappings_to_spare_ = now.seams < now.limit / 16 && now.mappings < now.limit / 4 * 3;
    }
    return mappings_to_spare_;
}

void unmap_monitor::subscribe(change_listener& listener) noexcept {
    const std::scoped_lock lock(listeners_mutex_);
    listeners_.push_back(listener);
}

void unmap_monitor::unsubscribe(change_listener& listener) noexcept {
    const std::scoped_lock lock(listeners_mutex_);
    listener.unlink();
}

}  // namespace millrace::detail
