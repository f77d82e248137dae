#include "protocol/staging.hpp"

#include <sys/resource.h>

#include <mutex>

#include "protocol/path_choice.hpp"

namespace millrace::detail {
namespace {

constexpr std::size_t most_spare_chunks = 4 * staging_depth;

/// A block that a peer can map costs a descriptor, which small blocks do not repay.
constexpr std::size_t smallest_shared_block = 16 * kib;

/// The rest belong to the application and the links.
std::size_t descriptors_for_blocks() {
    rlimit limit{};
    return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur / 4 : 0;
}

}  // namespace

struct block_source::ledger {
    std::mutex mutex;
    waker* wake = nullptr;
    std::size_t shareable = 0;
    std::vector<std::uint64_t> dead;  ///< Always has room for every shareable block.
};

block_source::block_source(registration_cache& cache, waker& wake)
    : cache_(cache), ledger_(std::make_shared<ledger>()) {
    ledger_->wake = &wake;
}

block_source::~block_source() {
    const std::scoped_lock lock(ledger_->mutex);
    ledger_->wake = nullptr;
}

std::shared_ptr<const declared_range> block_source::allocate(std::size_t size, error_code& ec) {
    std::shared_ptr<shared_block> block = shared_block::create(size, ec);
    if (!block) {
        return nullptr;
    }
    std::unique_lock lock(ledger_->mutex);
    if (size < smallest_shared_block || ledger_->shareable >= descriptors_for_blocks()) {
        lock.unlock();
        block->close_descriptor();
    } else {
        ledger_->dead.reserve(ledger_->dead.size() + ledger_->shareable + 1);
        ++ledger_->shareable;
        lock.unlock();
        auto bury = [books = ledger_, inner = block](shared_block* dying) mutable {
            const std::uint64_t id = dying->id();
            inner.reset();
            const std::scoped_lock held(books->mutex);
            --books->shareable;
            books->dead.push_back(id);
            if (books->wake != nullptr) {
                books->wake->wake();
            }
        };
        block = std::shared_ptr<shared_block>(block.get(), std::move(bury));
    }
    const segment range{block->data(), block->size()};
    return cache_.declare(range, std::move(block), false, ec);
}

std::vector<std::uint64_t> block_source::take_dead() noexcept {
    try {
        const std::scoped_lock lock(ledger_->mutex);
        std::vector<std::uint64_t> taken = ledger_->dead;
        ledger_->dead.clear();
        return taken;
    } catch (const std::exception&) {
        return {};  // They are still there next time.
    }
}

staging_pool::chunk::~chunk() {
    if (!memory_) {
        return;
    }
    --*held_;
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

error_code staging_pool::take(chunk& into, std::size_t& held) {
    error_code ec;
    if (spare_.empty()) {
        into.memory_ = blocks_.allocate(staging_chunk, ec);
    } else {
        into.memory_ = std::move(spare_.back());
        spare_.pop_back();
    }
    if (into.memory_) {
        into.pool_ = this;
        into.held_ = &held;
        ++held;
    }
    return ec;
}

void staging_pool::clear() noexcept {
    for (const auto& memory : spare_) {
        cache_.retract(*memory);
    }
    spare_.clear();
}

}  // namespace millrace::detail
