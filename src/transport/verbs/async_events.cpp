#include "transport/verbs/async_events.hpp"

#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <cerrno>
#include <system_error>

#include "base/blocked_signals.hpp"
#include "base/error.hpp"
#include "base/log.hpp"

namespace millrace::detail {
namespace {

bool add_to_epoll(const unique_fd& epoll, int fd, void* tag) noexcept {
    epoll_event interest{.events = EPOLLIN, .data = {.ptr = tag}};
    return ::epoll_ctl(epoll.get(), EPOLL_CTL_ADD, fd, &interest) == 0;
}

bool is_fatal_to(const rdma_cm_id& id, const ibv_async_event& event) noexcept {
    switch (event.event_type) {
        case IBV_EVENT_QP_FATAL:
        case IBV_EVENT_QP_REQ_ERR:
        case IBV_EVENT_QP_ACCESS_ERR:
            return event.element.qp == id.qp;
        case IBV_EVENT_CQ_ERR:
            return event.element.cq == id.qp->send_cq;
        case IBV_EVENT_DEVICE_FATAL:
            return true;
        default:
            return false;
    }
}

}  // namespace

std::shared_ptr<async_dispatcher> async_dispatcher::share(error_code& ec) {
    struct slot {
        std::mutex mutex;
        std::weak_ptr<async_dispatcher> current;
    };
    // Never destroyed, since a context may be made or used during static destruction.
    static auto* const shared = new slot;

    const std::scoped_lock lock(shared->mutex);
    auto dispatcher = shared->current.lock();
    // A forked child inherits the object without its thread.
    if (!dispatcher || dispatcher->process_ != ::getpid()) {
        dispatcher = std::make_shared<async_dispatcher>();
        ec = dispatcher->start();
        if (ec) {
            return nullptr;
        }
        shared->current = dispatcher;
    }
    return dispatcher;
}

error_code async_dispatcher::start() {
    constexpr std::string_view what = "cannot watch for RDMA device events";
    epoll_.reset(::epoll_create1(EPOLL_CLOEXEC));
    stop_.reset(::eventfd(0, EFD_CLOEXEC));
    if (!epoll_ || !stop_ || !add_to_epoll(epoll_, stop_.get(), nullptr)) {
        return system_failure(error::out_of_resources, what, errno);
    }
    try {
        const blocked_signals inherited;
        thread_ = std::thread([this] { run(); });
    } catch (const std::system_error& thrown) {
        return system_failure(error::out_of_resources, what, thrown.code().value());
    }
    ::pthread_setname_np(thread_.native_handle(), "millrace-verbs");
    return {};
}

async_dispatcher::~async_dispatcher() {
    if (!thread_.joinable()) {
        return;
    }
    if (process_ == ::getpid()) {
        ::eventfd_write(stop_.get(), 1);
        thread_.join();
    } else {
        thread_.detach();
    }
}

error_code async_dispatcher::watch(ibv_context& nic) {
    const std::scoped_lock lock(mutex_);
    if (!watchers_.contains(&nic) &&
        !(make_nonblocking(nic.async_fd) && add_to_epoll(epoll_, nic.async_fd, &nic))) {
        return system_failure(error::out_of_resources, "cannot watch an RDMA device", errno);
    }
    ++watchers_[&nic];
    return {};
}

void async_dispatcher::unwatch(ibv_context& nic) noexcept {
    const std::scoped_lock lock(mutex_);
    if (const auto found = watchers_.find(&nic); --found->second == 0) {
        watchers_.erase(found);
        ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, nic.async_fd, nullptr);
    }
}

void async_dispatcher::subscribe(async_subscriber& subscriber) noexcept {
    const std::scoped_lock lock(mutex_);
    subscribers_.push_back(subscriber);
}

void async_dispatcher::unsubscribe(async_subscriber& subscriber) noexcept {
    const std::scoped_lock lock(mutex_);
    subscriber.unlink();
}

void async_dispatcher::run() noexcept {
    for (;;) {
        epoll_event ready{};
        if (::epoll_wait(epoll_.get(), &ready, 1, -1) != 1) {
            if (errno == EINTR) {
                continue;
            }
            return;
        }
        auto* const nic = static_cast<ibv_context*>(ready.data.ptr);
        if (nic == nullptr) {
            return;
        }
        const std::scoped_lock lock(mutex_);
        if (watchers_.contains(nic)) {
            drain(*nic);
        }
    }
}

void async_dispatcher::drain(ibv_context& nic) noexcept {
    ibv_async_event event{};
    while (ibv_get_async_event(&nic, &event) == 0) {
        dispatch(nic, event);
        ibv_ack_async_event(&event);
    }
    if (errno != EAGAIN && errno != EINTR) {
        // The device has been removed, and its descriptor would be ready for ever.
        ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, nic.async_fd, nullptr);
        event.event_type = IBV_EVENT_DEVICE_FATAL;
        dispatch(nic, event);
    }
}

void async_dispatcher::dispatch(const ibv_context& nic, const ibv_async_event& event) noexcept {
    const char* const name = ibv_event_type_str(event.event_type);
    log(log_level::debug, "RDMA device event: ", name);
    for (async_subscriber& each : subscribers_) {
        if (each.id->verbs != &nic) {
            continue;
        }
        if (event.event_type == IBV_EVENT_COMM_EST && event.element.qp == each.id->qp) {
            // Data overtook the last message of the handshake, which may have been lost.
            rdma_notify(each.id, IBV_EVENT_COMM_EST);
        } else if (is_fatal_to(*each.id, event) && each.fault.load() == nullptr) {
            each.fault = name;
            // A broken completion queue wakes nobody, but the CM event that follows this does.
            rdma_disconnect(each.id);
        }
    }
}

}  // namespace millrace::detail
