#include "progress/event_set.hpp"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <array>
#include <boost/system/system_error.hpp>
#include <cerrno>

namespace millrace::detail {
namespace {

// A `watch_state` is one of these, or else the events that are being watched for.
constexpr std::uint32_t not_added = 0;
constexpr std::uint32_t fired = EPOLLONESHOT;

/// An event names an endpoint and one of its descriptors. No endpoint has the id zero.
constexpr std::uint64_t waker_event = 0;
constexpr std::uint64_t per_link = link_descriptors().size();

int control(const unique_fd& set, int action, int fd, std::uint32_t events, std::uint64_t name) {
    epoll_event event{.events = events, .data = {.u64 = name}};
    return epoll_ctl(set.get(), action, fd, &event);
}

[[noreturn]] void cannot_start() {
    throw boost::system::system_error(
        system_failure(error::out_of_resources, "cannot create a context", errno));
}

void drain(const unique_fd& counter) noexcept {
    eventfd_t count = 0;
    eventfd_read(counter.get(), &count);
}

}  // namespace

unique_fd essential_descriptor(int fd) {
    if (fd < 0) {
        cannot_start();
    }
    return unique_fd(fd);
}

event_set::event_set()
    : links_(essential_descriptor(epoll_create1(EPOLL_CLOEXEC))),
      gate_(essential_descriptor(epoll_create1(EPOLL_CLOEXEC))),
      woken_(essential_descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))),
      interrupted_(essential_descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))) {
    if (control(links_, EPOLL_CTL_ADD, woken_.get(), EPOLLIN, waker_event) != 0 ||
        control(gate_, EPOLL_CTL_ADD, links_.get(), EPOLLIN, 0) != 0) {
        cannot_start();
    }
}

error_code event_set::watch(connection& armed) noexcept {
    const auto descriptors = armed.carrier().descriptors();
    for (std::size_t index = 0; index < descriptors.size(); ++index) {
        const auto [fd, wants_write] = descriptors[index];
        const std::uint32_t events = EPOLLIN | EPOLLONESHOT | (wants_write ? EPOLLOUT : 0U);
        std::uint32_t& state = armed.watch_state[index];
        if (fd < 0 || state == events) {
            continue;
        }
        if (control(links_, state == not_added ? EPOLL_CTL_ADD : EPOLL_CTL_MOD, fd, events,
                    static_cast<std::uint64_t>(armed.id()) * per_link + index) != 0) {
            return error::out_of_resources;
        }
        state = events;
    }
    return {};
}

void event_set::forget(connection& ending) noexcept {
    // Closing is not enough, since a forked child may hold the same open file.
    const auto descriptors = ending.carrier().descriptors();
    for (std::size_t index = 0; index < descriptors.size(); ++index) {
        if (std::exchange(ending.watch_state[index], not_added) != not_added) {
            control(links_, EPOLL_CTL_DEL, descriptors[index].fd, 0, 0);
        }
    }
}

void event_set::wake() noexcept {
    eventfd_write(woken_.get(), 1);
}

bool event_set::collect(engine& owner) noexcept {
    std::array<epoll_event, 128> events;  // NOLINT(*-member-init): the kernel fills it.
    const int count = epoll_wait(links_.get(), events.data(), events.size(), 0);
    for (int index = 0; index < count; ++index) {
        const std::uint64_t name = events[index].data.u64;
        if (name == waker_event) {
            drain(woken_);
            owner.on_woken();
        } else if (connection* ready = owner.find(endpoint_id{name / per_link})) {
            ready->watch_state[name % per_link] = fired;
            ready->wake(true);
        }
    }
    return count > 0;
}

void event_set::sleep_until(time_point deadline) noexcept {
    timespec limit{};
    if (deadline != never) {
        const auto left = std::chrono::nanoseconds(deadline - time_point::clock::now()).count();
        limit = {std::max(left, 0L) / 1'000'000'000, std::max(left, 0L) % 1'000'000'000};
    }
    std::array<pollfd, 2> watched{{{links_.get(), POLLIN, 0}, {interrupted_.get(), POLLIN, 0}}};
    ppoll(watched.data(), watched.size(), deadline != never ? &limit : nullptr, nullptr);
    if (watched[1].revents != 0) {
        drain(interrupted_);
    }
}

void event_set::interrupt() noexcept {
    eventfd_write(interrupted_.get(), 1);
}

void event_set::set_gate(bool open) noexcept {
    const std::scoped_lock lock(gate_mutex_);
    if (gate_open_.exchange(open) != open) {
        control(gate_, EPOLL_CTL_MOD, links_.get(), open ? EPOLLIN : 0U, 0);
    }
}

}  // namespace millrace::detail
