#pragma once

#include <memory>
#include <vector>

#include "memory/block_source.hpp"
#include "mover/buffer_list.hpp"
#include "mover/usage.hpp"

namespace millrace::detail {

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
        usage::share held_;
        std::shared_ptr<const declared_range> memory_;
    };

    staging_pool(block_source& blocks, registration_cache& cache);
    staging_pool(const staging_pool&) = delete;
    staging_pool& operator=(const staging_pool&) = delete;
    ~staging_pool() { clear(); }

    /// After `next` has given a block.
    void take(chunk& into, usage& held) noexcept;

    /// The block that `take` will give next, made now if there is none; or null.
    std::shared_ptr<shared_block> next(error_code& ec);

    /// Frees the chunks that are not in use.
    void clear() noexcept;

private:
    block_source& blocks_;
    registration_cache& cache_;
    std::vector<std::shared_ptr<const declared_range>> spare_;
};

}  // namespace millrace::detail
