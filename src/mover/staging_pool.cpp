#include "mover/staging_pool.hpp"

#include "mover/path_choice.hpp"

namespace millrace::detail {
namespace {

constexpr std::size_t most_spare_chunks = 4 * staging_depth;

}  // namespace

staging_pool::chunk::~chunk() {
    if (!memory_) {
        return;
    }
    if (pool_->spare_.size() < most_spare_chunks) {
        pool_->spare_.push_back(std::move(memory_));
    } else {
        pool_->cache_.retract(*memory_);
    }
}

staging_pool::staging_pool(block_source& blocks, registration_cache& cache)
    : blocks_(blocks), cache_(cache) {
    spare_.reserve(most_spare_chunks);
}

std::shared_ptr<shared_block> staging_pool::next(error_code& ec) {
    if (spare_.empty()) {
        auto made = blocks_.allocate(staging_chunk, ec);
        if (!made) {
            return nullptr;
        }
        spare_.push_back(std::move(made));
    }
    return spare_.back()->block;
}

void staging_pool::take(chunk& into, usage& held) noexcept {
    MILLRACE_ASSERT(!into && !spare_.empty());
    into.memory_ = std::move(spare_.back());
    spare_.pop_back();
    into.pool_ = this;
    into.held_.add(held, 1);
}

void staging_pool::clear() noexcept {
    for (const auto& memory : spare_) {
        cache_.retract(*memory);
    }
    spare_.clear();
}

}  // namespace millrace::detail
