#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <millrace/detail/handle.hpp>
#include <millrace/detail/request_state.hpp>
#include <mutex>

#include "base/forks.hpp"
#include "connect/connector.hpp"
#include "progress/driver.hpp"
#include "progress/progress_thread.hpp"

namespace millrace::detail {

class executor_link;

/// Something besides connections that has operations pending: a listener, a connect, a job of
/// ranks.
class core_client : public list_hook<core_client> {
public:
    /// The context is going: fail what is pending. The engine is held, and this has been unlinked.
    virtual void on_shutdown() noexcept = 0;

protected:
    ~core_client() = default;
};

/// Everything that a context owns. Handles share it, so it outlives the context, shut down.
class core {
public:
    /// Names a listener or a connect on the progress thread.
    enum class task_id : std::uint64_t {};

    /// @throws boost::system::system_error
    explicit core(const options& given);
    core(const core&) = delete;
    core& operator=(const core&) = delete;
    ~core();

    void shut_down() noexcept;

    // The two halves of waiting until every completed send has been delivered, without closing
    // anything. Never with the engine held.
    void start_delivery() noexcept;
    void await_delivery() noexcept;

    /// Whether this process is a fork of the one that made it. The child shares its rings
    /// and has none of its threads, so it must leave it all alone.
    [[nodiscard]] bool inherited() const noexcept { return maker_.inherited(); }

    // The callbacks of these two run on the progress thread, with the engine free.

    /// Never with the engine held.
    task_id listen(std::string_view address, std::string key, connector::greeter greet,
                   connector::on_accepted accepted, std::string& bound, error_code& ec);
    task_id connect(std::string address, std::string key, const greeting& own,
                    connector::on_connected connected, bool wait_for_listener = false);

    /// With `wait`, which is never with the engine held, its sockets are closed on return.
    void end_task(task_id task, bool wait) noexcept;

    /// Classifies `segments` or `segment_blocks`, then calls `begin(engine&, buffer_list&&,
    /// conditions)` with the engine held. A failure on the way completes `done`.
    template <class List, class Begin>
    void start(operation& done, const List& list, const transfer_options& how,
               Begin begin) noexcept {
        if (inherited()) [[unlikely]] {
            reject(done, inheritance());
            return;
        }
        try {
            error_code ec;
            buffer_list buffer(list, how.memory, gpu, cache, ec);
            if (ec) {
                reject(done, ec);
                return;
            }
            const conditions terms{how.timeout ? deadline_after(*how.timeout) : never, how.stream,
                                   how.synchronous,
                                   how.abort_after ? deadline_after(*how.abort_after) : never};
            const driver::session held(drive);
            begin(*held, std::move(buffer), terms);
        } catch (const std::bad_alloc&) {
            reject(done, error::out_of_resources);
        }
    }

    /// The same for an operation without a buffer: `begin(engine&, conditions)`.
    template <class Begin>
    void start(operation& done, const transfer_options& how, Begin begin) noexcept {
        const segment none;
        start(done, segments{&none, 1}, how,
              [&](engine& held, buffer_list&& /*none*/, conditions terms) {
                  terms.deadline = std::min(terms.deadline, terms.abort_at);
                  begin(held, terms);
              });
    }

    /// Calls `post(engine&, operation&)` with the engine held and an operation that nobody waits
    /// for. `post` throws only before it has taken that.
    template <class Post>
    void start_unattended(Post post) {
        if (!inherited()) {
            auto done = std::make_unique<operation>();
            done->deliver = [](operation& ended) noexcept { delete &ended; };
            const driver::session held(drive);
            post(*held, *done);
            static_cast<void>(done.release());
        }
    }

    /// What `find` gives with the engine held, after one poll if at first that is nothing.
    template <class Find>
    std::optional<status> peek(Find find) {
        if (inherited()) {
            return std::nullopt;
        }
        const auto look = [&] {
            const driver::session held(drive);
            return find(*held);
        };
        std::optional<status> found = look();
        return found || !drive.turn() ? found : look();
    }

    /// Whether an operation on these bytes needs nothing but the CPU, and no more than to be
    /// started.
    [[nodiscard]] bool is_plain(segment bytes, memory_hint hint) const noexcept {
        return !inherited() && (bytes.data != nullptr || bytes.size == 0) &&
               (gpu == nullptr || hint == memory_hint::host || is_pageable(bytes));
    }
    [[nodiscard]] bool is_plain(segments list, const transfer_options& how) const noexcept {
        return list.size() == 1 && !how.stream && is_plain(list[0], how.memory);
    }

    [[nodiscard]] block_source& blocks() noexcept { return engine_.moving().blocks(); }

    static time_point deadline_after(std::chrono::nanoseconds limit) noexcept;

    /// What every operation fails with where the context is `inherited`.
    static error_code inheritance() noexcept;
    static void reject(operation& done, const error_code& why) noexcept;

    const settings limits;
    device* const gpu;
    fallback_log fallbacks;
    event_set events;
    registration_cache cache;

private:
    engine engine_;

public:
    driver drive;
    progress_thread thread;

    /// Guarded by the engine.
    intrusive_list<core_client, core_client> clients;

    /// The job that its communicators belong to, while any of them lives.
    std::weak_ptr<void> job;
    std::mutex job_mutex;

    /// Set once, by the context's constructor.
    std::shared_ptr<executor_link> executor;

private:
    [[nodiscard]] bool is_pageable(segment bytes) const noexcept;
    connector& connections();
    void prepare(const established& made) noexcept;
    void run_until(bool (*reached)(const engine&)) noexcept;

    process_stamp maker_;
    std::once_flag shut_down_;
    std::atomic<std::thread::id> shutting_down_;
    std::atomic<std::uint64_t> next_task_{1};

    // The progress thread's own.
    std::unique_ptr<connector> connector_;
    std::map<task_id, std::unique_ptr<connector_task>> tasks_;
    bool connector_closed_ = false;
};

/// Runs the form of a call that takes an `error_code`, and throws that.
template <class Call>
auto or_throw(Call call) {
    error_code ec;
    auto result = call(ec);
    if (ec) {
        throw_error(ec);
    }
    return result;
}

/// The key of a receive in `space` from `source`.
inline match_key key_for(std::uint32_t space, std::uint64_t source, match tags) noexcept {
    return {source, tags.tag & tags.mask, tags.mask, space};
}

}  // namespace millrace::detail
