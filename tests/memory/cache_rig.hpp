#pragma once

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <array>
#include <cstdlib>
#include <random>

#include "counting_registrar.hpp"
#include "mapped_memory.hpp"
#include "memory/registration_cache.hpp"
#include "memory/unmap_monitor.hpp"
#include "support/catch.hpp"

namespace millrace::test {

using detail::gib;
using detail::interval;
using detail::kib;
using detail::memory_kind;
using detail::mib;
using detail::page_size;
using detail::pin;
using detail::segment;

inline constexpr auto source = detail::access::source;
inline constexpr auto sink = detail::access::sink;

inline void skip_without_monitor() {
    if (std::string why_not; detail::unmap_monitor::get(why_not) == nullptr) {
        skip_program(why_not);
    }
}

/// `TEST_SEED` from the environment, or a fresh one.
inline std::uint32_t test_seed() {
    const char* given = std::getenv("TEST_SEED");  // NOLINT(concurrency-mt-unsafe)
    return given != nullptr ? static_cast<std::uint32_t>(std::stoul(given))
                            : std::random_device{}();
}

struct counting_waker final : detail::waker {
    void wake() noexcept override { ++wakes; }
    std::atomic<unsigned> wakes{0};
};

/// A cache with one domain, used as the engine uses it.
template <class Registrar = counting_registrar>
struct basic_cache_rig {
    explicit basic_cache_rig(const detail::settings& limits = {}, detail::device* gpu = nullptr)
        : cache(limits, gpu, fallbacks, waker) {
        cache.add_domain(nic);
    }

    pin find(segment range, detail::access rights = source, memory_kind kind = {}) {
        return cache.find(*nic, range, rights, kind);
    }

    pin use(segment range, detail::access rights = source, memory_kind kind = {}) {
        pin found = find(range, rights, kind);
        return found ? std::move(found) : cache.acquire(*nic, range, rights, kind);
    }

    std::shared_ptr<const detail::declared_range> declare(segment range, bool eagerly) {
        error_code ec;
        auto declared = cache.declare(range, nullptr, eagerly, ec);
        REQUIRE(ec.message() == error_code{}.message());
        return declared;
    }

    [[nodiscard]] statistics counts() const {
        statistics now;
        cache.report(now);
        return now;
    }

    /// How many fallbacks had a reason that contains `words`.
    [[nodiscard]] std::uint64_t noted(std::string_view words) const {
        std::uint64_t uses = 0;
        for (const fallback& each : fallbacks.list()) {
            uses += each.reason.find(words) != std::string::npos ? each.uses : 0;
        }
        return uses;
    }

    std::shared_ptr<Registrar> nic = std::make_shared<Registrar>();
    detail::fallback_log fallbacks;
    counting_waker waker;
    detail::registration_cache cache;
};

using cache_rig = basic_cache_rig<>;

inline detail::settings limited_to(std::size_t bytes, std::size_t entries) {
    detail::settings limits;
    limits.cache_bytes = bytes;
    limits.cache_entries = entries;
    return limits;
}

/// Puts this thread under a memlock limit, as an ordinary user is.
class memlock_scope {
public:
    explicit memlock_scope(std::size_t bytes) {
        must(getrlimit(RLIMIT_MEMLOCK, &limit_) == 0, "getrlimit");
        const rlimit lowered{bytes, limit_.rlim_max};
        if (setrlimit(RLIMIT_MEMLOCK, &lowered) != 0) {
            skip_program("the hard memlock limit is lower than the one to test");
        }
        must(syscall(SYS_capget, &header_, sets_.data()) == 0, "capget");
        auto fewer = sets_;
        fewer[0].effective &= ~(1U << CAP_IPC_LOCK);
        // Even a capset that changes nothing cuts a thread off from the RDMA devices already open.
        dropped_ = fewer[0].effective != sets_[0].effective;
        must(!dropped_ || syscall(SYS_capset, &header_, fewer.data()) == 0, "capset");
    }
    memlock_scope(const memlock_scope&) = delete;
    memlock_scope& operator=(const memlock_scope&) = delete;

    ~memlock_scope() {
        if (dropped_) {
            syscall(SYS_capset, &header_, sets_.data());
        }
        setrlimit(RLIMIT_MEMLOCK, &limit_);
    }

private:
    rlimit limit_{};
    bool dropped_ = false;
    __user_cap_header_struct header_{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets_{};
};

}  // namespace millrace::test
