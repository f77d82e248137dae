#pragma once

#include <memory>
#include <vector>

#include "protocol/buffer_list.hpp"

namespace millrace::detail {

/// Makes the shared blocks of one context, and remembers those that have died until the peers that
/// may have mapped them are told. Thread-safe.
class block_source {
public:
    block_source(registration_cache& cache, waker& wake);
    block_source(const block_source&) = delete;
    block_source& operator=(const block_source&) = delete;
    ~block_source();

    /// A new block, declared to the cache. The caller retracts it. Null on failure.
    std::shared_ptr<const declared_range> allocate(std::size_t size, error_code& ec);

    std::vector<std::uint64_t> take_dead() noexcept;

private:
    struct ledger;

    registration_cache& cache_;
    std::shared_ptr<ledger> ledger_;
};

/// The pinned host buffers that device data passes through. The engine's lock guards it.
class staging_pool {
public:
    /// Returns to the pool when destroyed, and counts against `held` until then.
    class chunk {
    public:
        chunk() = default;
        chunk(const chunk&) = delete;
        chunk& operator=(const chunk&) = delete;
        ~chunk();

        explicit operator bool() const noexcept { return memory_ != nullptr; }
        [[nodiscard]] std::byte* data() const noexcept { return memory_->range.data; }
        [[nodiscard]] extent first(std::size_t size) const noexcept {
            return {.data = data(), .size = size, .declared = memory_.get()};
        }
        [[nodiscard]] shared_block& block() const noexcept { return *memory_->block; }

    private:
        friend class staging_pool;

        staging_pool* pool_ = nullptr;
        std::size_t* held_ = nullptr;
        std::shared_ptr<const declared_range> memory_;
    };

    staging_pool(block_source& blocks, registration_cache& cache);
    staging_pool(const staging_pool&) = delete;
    staging_pool& operator=(const staging_pool&) = delete;
    ~staging_pool() { clear(); }

    error_code take(chunk& into, std::size_t& held);

    /// Frees the chunks that are not in use.
    void clear() noexcept;

private:
    block_source& blocks_;
    registration_cache& cache_;
    std::vector<std::shared_ptr<const declared_range>> spare_;
};

}  // namespace millrace::detail
