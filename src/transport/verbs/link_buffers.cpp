#include "transport/verbs/link_buffers.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <utility>

#include "base/error.hpp"
#include "memory/pin_budget.hpp"
#include "memory/registration_cache.hpp"
#include "transport/verbs/terms.hpp"

namespace millrace::detail {
namespace {

constexpr std::uint32_t least_window = 2;
constexpr std::uint32_t most_window = 32;

std::atomic<std::size_t> bytes_in_links{0};

/// False if there is nothing smaller.
bool shrink(buffer_plan& plan) noexcept {
    if (plan.window > least_window) {
        plan.window = std::max(least_window, plan.window / 4 * 2);
        return true;
    }
    return std::exchange(plan.buffer_size, small_buffer_size) > small_buffer_size;
}

}  // namespace

buffer_plan plan_buffers(std::size_t limit, std::size_t in_use) noexcept {
    // The registration cache has three quarters of the limit. Each link takes an eighth of what
    // remains of the rest, so that a few links are fast and many still fit.
    const std::size_t pool = std::min(limit / 4, 256 * mib);
    const std::size_t share = (pool - std::min(pool, in_use)) / 8;
    const bool scarce = limit < 2 * mib;
    const std::uint32_t size = scarce ? small_buffer_size : full_buffer_size;
    const std::size_t buffers = std::max<std::size_t>(share / size, spare_receives);
    const std::size_t window = std::clamp<std::size_t>(
        round_down((buffers - spare_receives) / 2, 2), scarce ? least_window : 4, most_window);
    return {.buffer_size = size, .window = static_cast<std::uint32_t>(window)};
}

buffer_plan plan_buffers() noexcept {
    return plan_buffers(memlock_limit().value_or(SIZE_MAX), bytes_in_links);
}

error_code link_buffers::allocate(ibv_pd* pd, buffer_plan wanted) {
    plan_ = wanted;
    int failure = pin(pd);
    while (failure == ENOMEM && (release_idle_pins(plan_.bytes()) || shrink(plan_))) {
        failure = pin(pd);
    }
    if (failure == 0) {
        return {};
    }
    const std::string what =
        concat("cannot pin ", format_bytes(plan_.bytes()), " for an RDMA link");
    const auto limit = memlock_limit();
    // A limit of zero gives EPERM.
    if ((failure == ENOMEM || failure == EPERM) && limit) {
        return make_error(error::cannot_pin, what, ": RLIMIT_MEMLOCK is ", format_bytes(*limit),
                          ", other links hold ", format_bytes(bytes_in_links),
                          "; raise it with ulimit -l");
    }
    return system_failure(error::cannot_pin, what, failure);
}

int link_buffers::pin(ibv_pd* pd) noexcept {
    const std::size_t size = plan_.bytes() + 1;
    void* const start =
        ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) {
        return errno;
    }
    mapping_ = {static_cast<std::byte*>(start), size};
    bytes_in_links += size;
    // Before Linux 5.12, a write after a fork would move this process off the pinned pages.
    ::madvise(start, size, MADV_DONTFORK);
    mr_.reset(ibv_reg_mr(pd, start, size, unsigned{IBV_ACCESS_LOCAL_WRITE}));
    if (mr_) {
        return 0;
    }
    const int failure = errno;
    release();
    return failure;
}

void link_buffers::release() noexcept {
    mr_.reset();
    if (const segment old = std::exchange(mapping_, {}); old.data != nullptr) {
        ::munmap(old.data, old.size);
        bytes_in_links -= old.size;
    }
}

}  // namespace millrace::detail
