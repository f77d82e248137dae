#include "transport/verbs/host_watch.hpp"

#include <sys/timerfd.h>

#include <cerrno>

#include "transport/keepalive.hpp"

namespace millrace::detail {

void host_watch::start(std::chrono::milliseconds timeout, unforked_fd spare) noexcept {
    timeout_ = timeout;
    socket_ = std::move(spare);
    if (socket_) {
        keep_alive(socket_.get(), timeout);
    } else {
        start_timer();
    }
}

bool host_watch::probe_due() noexcept {
    std::uint64_t word = 0;
    if (!socket_) {
        return timer_ && ::read(timer_.get(), &word, sizeof word) > 0;
    }
    if (recv(socket_.get(), &word, sizeof word, MSG_DONTWAIT) < 0 && errno == EAGAIN) {
        return false;
    }
    socket_.reset();
    start_timer();
    return timeout_.count() != 0;
}

void host_watch::start_timer() noexcept {
    if (timeout_.count() == 0) {
        return;
    }
    const auto period = std::max(timeout_ / 2, std::chrono::milliseconds(1)).count();
    const timespec every{period / 1000, period % 1000 * 1'000'000};
    const itimerspec schedule{every, every};
    timer_.reset(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
    timerfd_settime(timer_.get(), 0, &schedule, nullptr);
}

}  // namespace millrace::detail
