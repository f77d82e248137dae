#include "api/core.hpp"

#include <boost/system/system_error.hpp>

#include "base/log.hpp"
#include "connect/interfaces.hpp"
#include "cuda/cuda.hpp"
#include "memory/own_memory.hpp"

namespace millrace::detail {
namespace {

using namespace std::chrono_literals;

settings resolve(const options& given) {
    error_code ec;
    settings resolved = resolve_settings(given, ec);
    if (ec) {
        throw boost::system::system_error(ec);
    }
    return resolved;
}

}  // namespace

core::core(const options& given)
    : limits(resolve(given)),
      gpu(cuda_device()),
      cache(limits, gpu, fallbacks, events),
      engine_(limits, gpu, cache, fallbacks, events, events),
      drive(engine_, events),
      thread(drive, events) {
    if (gpu != nullptr) {
        // Sets up the GPUs in use, before the application fills them.
        gpu->ordinal_in_use();
    }
}

core::~core() {
    shut_down();
}

time_point core::deadline_after(std::chrono::nanoseconds limit) noexcept {
    const time_point now = time_point::clock::now();
    return limit >= never - now ? never : now + std::max(limit, 0ns);
}

error_code core::inheritance() noexcept {
    return make_error(error::closed,
                      "the context belongs to the parent of this fork; make a new one");
}

void core::reject(operation& done, const error_code& why) noexcept {
    done.error = why;
    done.hand_back();
}

// The driver is slow to say that it does not know an address. That the memory may be pinned as well
// matters only to a message too long to be eager.
bool core::is_pageable(segment bytes) const noexcept {
    return bytes.size == 0 ||
           (bytes.size <= largest_framed_for_gpu && on_stack_or_heap(bytes.data)) ||
           gpu->classify(bytes.data).kind == memory_kind::pageable;
}

connector& core::connections() {
    if (!connector_) {
        connector_ = make_connector(thread.io(), limits, gpu, fallbacks);
    }
    return *connector_;
}

core::task_id core::listen(std::string_view address, std::string key, connector::greeter greet,
                           connector::on_accepted accepted, std::string& bound, error_code& ec) {
    const task_id task{next_task_++};
    const std::string numeric = numeric_listen_address(address, ec);
    if (ec) {
        return task;
    }
    ec = error::closed;
    thread.call([&] {
        if (connector_closed_) {
            return;
        }
        ec = {};
        const auto prepared = [this, accepted = std::move(accepted)](established made) {
            prepare(made);
            accepted(std::move(made));
        };
        if (auto listening =
                connections().listen(numeric, std::move(key), std::move(greet), prepared, ec)) {
            bound = listening->address();
            tasks_.emplace(task, std::move(listening));
        }
    });
    return task;
}

core::task_id core::connect(std::string address, std::string key, const greeting& own,
                            connector::on_connected connected, bool wait_for_listener) {
    const task_id task{next_task_++};
    thread.post([this, task, own, wait_for_listener, address = std::move(address),
                 key = std::move(key), connected = std::move(connected)] {
        if (connector_closed_) {
            return;  // Whoever asked is a client, and is about to be shut down.
        }
        const auto prepared = [this, task, connected](const error_code& ec, established made) {
            prepare(made);
            const auto finished = tasks_.extract(task);
            connected(ec, std::move(made));
        };
        try {
            tasks_.emplace(task,
                           connections().connect(address, key, own, prepared, wait_for_listener));
        } catch (const std::exception&) {
            connected(error::out_of_resources, {});
        }
    });
    return task;
}

void core::prepare(const established& made) noexcept {
    try {
        if (made.carrier && made.carrier->traits().domain) {
            cache.add_domain(made.carrier->traits().domain);
        }
    } catch (const std::bad_alloc&) {
        log(log_level::warning, "out of memory: this connection's buffers may not be registered");
    }
}

void core::end_task(task_id task, bool wait) noexcept {
    try {
        const auto end = [this, task] { tasks_.erase(task); };
        wait ? thread.call(end) : thread.post(end);
    } catch (const std::exception&) {
        log(log_level::warning, "out of memory: a socket stays open until the context is gone");
    }
}

void core::run_until(bool (*reached)(const engine&)) noexcept {
    for (auto pause = 150us; !reached(*driver::session(drive));
         pause = std::min<std::chrono::microseconds>(pause * 5 / 4, 10ms)) {
        drive.wait({}, time_point::clock::now() + pause);
    }
}

void core::start_delivery() noexcept {
    drive.look_in([](engine& held) {
        held.confirm_delivery();
        return true;
    });
}

void core::await_delivery() noexcept {
    for (auto pause = 50us; drive.look_in([](engine& held) { return held.confirming(); });
         pause = std::min<std::chrono::microseconds>(2 * pause, 10ms)) {
        std::this_thread::sleep_for(pause);
    }
}

void core::shut_down() noexcept {
    // An aborted handler that is destroyed on the spot may own the context.
    if (shutting_down_ == std::this_thread::get_id()) {
        return;
    }
    std::call_once(shut_down_, [this] {
        shutting_down_ = std::this_thread::get_id();
        try {
            thread.call([this] {
                connector_closed_ = true;
                tasks_.clear();
                connector_.reset();
            });
        } catch (const std::exception&) {
            log(log_level::warning, "out of memory while closing the context's sockets");
        }
        {
            const driver::session held(drive);
            while (!clients.empty()) {
                clients.pop_front().on_shutdown();
            }
            held->begin_shutdown();
        }
        run_until([](const engine& at) { return at.open_connections() == 0; });
        driver::session(drive)->abort_all();
        run_until([](const engine& at) { return at.quiet(); });
        thread.stop();
        driver::session(drive)->moving().free_buffers();
        cache.shut_down();
    });
}

}  // namespace millrace::detail
