#include "memory/pin_budget.hpp"

#include <linux/capability.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>

#include "base/error.hpp"
#include "host/proc_file.hpp"
#include "memory/address_space.hpp"

namespace millrace::detail {
namespace {

constexpr unsigned gpu_pools = 64;
std::array<std::atomic<std::size_t>, 1 + gpu_pools> charged{};
unsigned generation = 0;

/// A forked child inherits no pins.
void start_generation() noexcept {
    ++generation;
    for (std::atomic<std::size_t>& bytes : charged) {
        bytes = 0;
    }
}

std::atomic<std::size_t>& charged_to(pin_pool pool) noexcept {
    return charged[static_cast<unsigned>(pool)];
}

/// CAP_IPC_LOCK counts only in the first user namespace, so not for root in a rootless container.
bool exempt_from_memlock() noexcept {
    constexpr ino_t first_user_namespace = 0xEFFFFFFD;
    struct stat space{};
    if (stat("/proc/self/ns/user", &space) == 0 && space.st_ino != first_user_namespace) {
        return false;
    }
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
    return syscall(SYS_capget, &header, sets.data()) == 0 &&
           (sets[0].effective & (1U << CAP_IPC_LOCK)) != 0;
}

}  // namespace

pin_pool pool_of(const memory_info& memory) noexcept {
    return on_host(memory.kind) ? pin_pool::host
                                : pin_pool{1 + (static_cast<unsigned>(memory.ordinal) % gpu_pools)};
}

std::optional<std::size_t> memlock_limit() noexcept {
    rlimit limit{};
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY ||
        exempt_from_memlock()) {
        return std::nullopt;
    }
    return limit.rlim_cur;
}

std::size_t host_pin_budget() noexcept {
    const std::size_t installed = page_size() * static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES));
    return std::min(installed, memlock_limit().value_or(installed)) / 4 * 3;
}

error_code pin_failure(std::size_t bytes, pin_pool pool, int failure) {
    const std::string what = concat("cannot pin ", format_bytes(bytes), ": ");
    if (failure == EFAULT) {
        return make_error(error::cannot_pin, what, "part of the range is not mapped or readable");
    }
    const std::size_t ours = charged_to(pool);
    if (pool != pin_pool::host) {
        return make_error(error::cannot_pin, what, describe_errno(failure), ", with ",
                          format_bytes(ours), " of this GPU's memory mapped for NICs; ",
                          "register less of it, or enlarge its BAR1");
    }
    // Linux answers EPERM when the limit is zero.
    if (const auto limit = memlock_limit(); limit && (failure == ENOMEM || failure == EPERM)) {
        const std::size_t all =
            proc_file("/proc/self/status").number_after("VmPin:").value_or(0) * kib;
        return make_error(error::cannot_pin, what, "RLIMIT_MEMLOCK is ", format_bytes(*limit), ", ",
                          format_bytes(std::max(ours, all)), " in use; raise it with ulimit -l");
    }
    return make_error(error::cannot_pin, what, describe_errno(failure));
}

pin_charge::~pin_charge() {
    if (generation_ == generation) {
        charged_to(pool_) -= bytes_;
    }
}

bool pin_charge::take(pin_pool pool, std::size_t bytes, std::size_t budget) noexcept {
    [[maybe_unused]] static const int handled = pthread_atfork(nullptr, nullptr, start_generation);
    std::size_t before = charged_to(pool);
    while (bytes <= budget && before <= budget - bytes) {
        if (charged_to(pool).compare_exchange_weak(before, before + bytes)) {
            pool_ = pool;
            bytes_ = bytes;
            generation_ = generation;
            return true;
        }
    }
    return false;
}

}  // namespace millrace::detail
