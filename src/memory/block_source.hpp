#pragma once

#include "base/release_queue.hpp"
#include "memory/registration_cache.hpp"

namespace millrace::detail {

/// Makes the shared blocks of one context, and remembers those that have died until the peers that
/// may have mapped them are told. Thread-safe.
class block_source {
public:
    block_source(registration_cache& cache, waker& wake) : cache_(cache), deaths_(wake) {}

    /// A new block, declared to the cache. The caller retracts it. Null on failure.
    std::shared_ptr<const declared_range> allocate(std::size_t size, error_code& ec);

    std::vector<std::uint64_t> take_dead() noexcept { return deaths_.take(); }

private:
    registration_cache& cache_;
    release_queue deaths_;
};

}  // namespace millrace::detail
