#include "transport/verbs/host_watch.hpp"

#include <sys/timerfd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "transport/keepalive.hpp"

namespace millrace::detail {
namespace {

constexpr int periods_per_timeout = 2;

/// As with keepalive. It leaves a NIC time to send a lost packet again.
constexpr std::chrono::milliseconds shortest_timeout{5000};

}  // namespace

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

bool host_watch::has_given_up(std::uint64_t retired) noexcept {
    silent_periods_ = std::exchange(retired_, retired) == retired ? silent_periods_ + 1 : 0;
    return silent_periods_ >= periods_per_timeout;
}

void host_watch::start_timer() noexcept {
    if (timeout_.count() == 0) {
        return;
    }
    const auto period = std::max(timeout_, shortest_timeout).count() / periods_per_timeout;
    const timespec every{period / 1000, period % 1000 * 1'000'000};
    const itimerspec schedule{every, every};
    timer_.reset(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
    timerfd_settime(timer_.get(), 0, &schedule, nullptr);
}

}  // namespace millrace::detail
