#include "memory/userfault.hpp"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <thread>

#include "base/text.hpp"
#include "memory/address_space.hpp"

namespace millrace::detail {
namespace {

/// Before 5.15 the fence was one flag, which the first of two concurrent events could clear. Every
/// kernel since also copies pinned pages at `fork`, so that the parent keeps the registered ones.
bool kernel_is_recent() noexcept {
    utsname names{};
    uname(&names);
    char* rest = nullptr;
    const long major = std::strtol(names.release, &rest, 10);
    const long minor = *rest == '.' ? std::strtol(rest + 1, nullptr, 10) : 0;
    return major > 5 || (major == 5 && minor >= 15);
}

interval changed_by(const uffd_msg& event) noexcept {
    switch (event.event) {
        case UFFD_EVENT_UNMAP:
        case UFFD_EVENT_REMOVE:
            return {event.arg.remove.start, event.arg.remove.end};
        case UFFD_EVENT_REMAP:  // Whatever was at the destination gets an UNMAP of its own.
            return {event.arg.remap.from, event.arg.remap.from + event.arg.remap.len};
        default:
            return all_addresses;
    }
}

}  // namespace

std::string userfault::open() {
    if (!kernel_is_recent()) {
        return "watching memory needs Linux 5.15";
    }
    // Giving up faults in kernel mode is what lets an ordinary user have a userfaultfd.
    fd_.reset(
        static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY)));
    uffdio_api api{};
    api.api = UFFD_API;
    api.features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP;
    if (!fd_ || ioctl(fd_.get(), UFFDIO_API, &api) != 0) {
        return concat("userfaultfd is refused (", describe_errno(errno), ")");
    }
    return passes_self_test() ? "" : "this kernel's userfaultfd cannot watch memory safely";
}

void userfault::abandon() const noexcept {
    // Replaced, not closed, so that the number cannot come to mean one of the application's files.
    const unique_fd always_ready(eventfd(1, EFD_CLOEXEC | EFD_NONBLOCK));
    dup3(always_ready.get(), fd_.get(), O_CLOEXEC);
}

int userfault::watch(interval pages) const noexcept {
    // Write-protect mode, with no page ever protected, is the one that leaves faults alone.
    uffdio_register request{};
    request.range = {pages.begin, pages.size()};
    request.mode = UFFDIO_REGISTER_MODE_WP;
    return ioctl(fd_.get(), UFFDIO_REGISTER, &request) == 0 ? 0 : errno;
}

// Linux answers EAGAIN while a change is in flight, then ENOENT unless one watched mapping holds
// the range, and only then EINVAL, because anonymous memory has no minor faults to continue from.
// It does not promise that order, hence the self-test.
userfault::coverage userfault::fence(interval pages) const noexcept {
    uffdio_continue request{};
    request.range = {pages.begin, pages.size()};
    const int answer = ioctl(fd_.get(), UFFDIO_CONTINUE, &request) == 0 ? 0 : errno;
    if (answer != ENOENT) {
        return answer == EINVAL ? coverage::whole : coverage::unknown;
    }
    if (pages.size() == page_size()) {
        return coverage::partial;
    }
    const std::uintptr_t middle = pages.begin + round_down(pages.size() / 2, page_size());
    const coverage lower = fence({pages.begin, middle});
    return lower == coverage::whole ? fence({middle, pages.end}) : lower;
}

bool userfault::wait(int milliseconds) const noexcept {
    pollfd wanted{fd_.get(), POLLIN, 0};
    return poll(&wanted, 1, milliseconds) > 0;
}

int userfault::read(std::span<interval, batch_size> changed) const noexcept {
    std::array<uffd_msg, batch_size> events{};
    const ssize_t bytes = ::read(fd_.get(), events.data(), sizeof events);
    if (bytes <= 0) {
        return bytes < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : -1;
    }
    const std::size_t count = bytes / sizeof(uffd_msg);
    std::transform(events.begin(), events.begin() + count, changed.begin(), changed_by);
    return static_cast<int>(count);
}

/// The fence must tell watched from unwatched, and be shut while the event of an unmap is unread.
bool userfault::passes_self_test() {
    void* page =
        mmap(nullptr, page_size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) {
        return false;
    }
    const interval probe{address_of(page), address_of(page) + page_size()};
    const bool open_before =
        fence(probe) == coverage::partial && watch(probe) == 0 && fence(probe) == coverage::whole;
    std::atomic<bool> unmapped{false};
    std::thread unmapper([&] {
        munmap(page, probe.size());
        unmapped = true;
    });
    while (!unmapped && !wait(1)) {
    }
    const bool shut_meanwhile = fence(probe) == coverage::unknown && !unmapped;
    std::array<interval, batch_size> changed{};
    const bool reported = read(changed) == 1 && changed[0].contains(probe);
    if (!reported) {
        close();  // Lets the unmapper go.
    }
    unmapper.join();
    return open_before && shut_meanwhile && reported && fence(probe) == coverage::partial;
}

}  // namespace millrace::detail
