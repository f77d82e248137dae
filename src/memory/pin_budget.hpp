#pragma once

#include <cstddef>
#include <millrace/error.hpp>
#include <optional>

#include "memory/memory_kind.hpp"

namespace millrace::detail {

/// What a registration uses up: the process's lockable memory, or one GPU's window for NICs.
enum class pin_pool : unsigned { host = 0 };

pin_pool pool_of(const memory_info& memory) noexcept;

/// RLIMIT_MEMLOCK, or nothing where it is unlimited or this process is exempt.
std::optional<std::size_t> memlock_limit() noexcept;

/// How much host memory the caches of this process may pin between them. The rest of the memlock
/// limit is left for the links' queues and buffers.
std::size_t host_pin_budget() noexcept;

/// Why registering `bytes` failed with the errno `failure`: the cause, the figures and the cure.
error_code pin_failure(std::size_t bytes, pin_pool pool, int failure);

/// Bytes taken from a pool that all contexts share, until this is destroyed.
class pin_charge {
public:
    pin_charge() = default;
    pin_charge(const pin_charge&) = delete;
    pin_charge& operator=(const pin_charge&) = delete;
    ~pin_charge();

    /// Fails if the pool would then hold more than `budget`. Succeeds at most once.
    bool take(pin_pool pool, std::size_t bytes, std::size_t budget) noexcept;

private:
    pin_pool pool_ = pin_pool::host;
    std::size_t bytes_ = 0;
    unsigned generation_ = 0;
};

}  // namespace millrace::detail
