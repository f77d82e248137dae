#pragma once

#include <sys/types.h>

#include <atomic>
#include <map>
#include <memory>
#include <millrace/error.hpp>
#include <mutex>
#include <thread>

#include "base/intrusive_list.hpp"
#include "base/unique_fd.hpp"
#include "transport/verbs/handles.hpp"

namespace millrace::detail {

/// One connection, as the dispatcher sees it.
struct async_subscriber : list_hook<> {
    rdma_cm_id* id = nullptr;

    /// Names the first fatal event, in static storage.
    std::atomic<const char*> fault{nullptr};
};

/// Reads every device's asynchronous events, on a thread that otherwise sleeps. There is one in a
/// process, because librdmacm shares its device contexts and each event reaches only one reader.
class async_dispatcher {
public:
    /// The process's dispatcher, which lasts while anyone holds it. Null on failure.
    static std::shared_ptr<async_dispatcher> share(error_code& ec);

    async_dispatcher() = default;
    async_dispatcher(const async_dispatcher&) = delete;
    async_dispatcher& operator=(const async_dispatcher&) = delete;
    ~async_dispatcher();

    /// Counted: each success is undone by one `unwatch`.
    error_code watch(ibv_context& nic);
    void unwatch(ibv_context& nic) noexcept;

    /// The subscriber's id has a queue pair, and keeps it until `unsubscribe` has returned.
    void subscribe(async_subscriber& subscriber) noexcept;
    void unsubscribe(async_subscriber& subscriber) noexcept;

private:
    error_code start();
    void run() noexcept;
    void drain(ibv_context& nic) noexcept;
    void dispatch(const ibv_context& nic, const ibv_async_event& event) noexcept;

    pid_t process_ = ::getpid();
    unique_fd epoll_;
    unique_fd stop_;
    std::mutex mutex_;
    std::map<ibv_context*, int> watchers_;
    intrusive_list<async_subscriber> subscribers_;
    std::thread thread_;
};

}  // namespace millrace::detail
