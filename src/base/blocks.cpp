#include "base/blocks.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <new>
#include <utility>

#include "base/units.hpp"

namespace millrace::detail {
namespace {

// Under AddressSanitizer nothing is kept, so that it sees every use after free.
#if defined(__SANITIZE_ADDRESS__)
constexpr std::size_t most_kept = 0;
#else
constexpr std::size_t most_kept = 2 * mib;
#endif

constexpr std::size_t largest_fine = 2 * kib - 8;
constexpr std::size_t largest_kept = 128 * kib;
constexpr std::size_t fine_classes = 128;

struct size_class {
    std::size_t index;
    std::size_t bytes;
};

/// Steps of 16 that fill malloc's own chunks exactly, then eight steps to each doubling.
constexpr size_class class_of(std::size_t size) noexcept {
    if (size <= largest_fine) {
        const std::size_t index = (size + 7) / 16;
        return {index, index * 16 + 8};
    }
    const std::size_t last = std::max(size - 1, 2 * kib);
    const auto shift = static_cast<std::size_t>(std::bit_width(last)) - 4;
    return {fine_classes + (shift - 8) * 8 + (last >> shift) - 8, ((last >> shift) + 1) << shift};
}

struct spare {
    spare* next;
};

// Trivial, so that the fast path needs no guard and it still works while the thread exits.
struct thread_cache {
    std::array<spare*, class_of(largest_kept).index + 1> spares;
    std::array<std::uint32_t, class_of(largest_kept).index + 1> counts;
    std::size_t room;
    bool opened;
};

thread_local thread_cache cache;

struct cache_owner {
    cache_owner() noexcept { cache.room = most_kept; }
    cache_owner(const cache_owner&) = delete;
    cache_owner& operator=(const cache_owner&) = delete;

    ~cache_owner() {
        cache.room = 0;
        for (spare*& first : cache.spares) {
            while (first != nullptr) {
                ::operator delete(std::exchange(first, first->next));
            }
        }
    }
};

void open_cache() noexcept {
    if (!std::exchange(cache.opened, true)) {
        thread_local const cache_owner owner;
    }
}

// What one thread allocates, the progress thread may free, and the other way round. Small blocks
// find their way back through here, a batch at a time.
constexpr std::uint32_t batch = 16;
constinit std::array<std::atomic<spare*>, fine_classes> depot{};

bool in_depot(std::size_t index) noexcept {
    // Relaxed: a hint, which the exchange that follows makes good.
    return depot[index].load(std::memory_order_relaxed) != nullptr;
}

[[gnu::noinline]] void give_batch(std::size_t index, std::size_t bytes) noexcept {
    spare* const first = cache.spares[index];
    spare* last = first;
    for (std::uint32_t count = 1; count < batch; ++count) {
        last = last->next;
    }
    spare* const rest = std::exchange(last->next, nullptr);
    if (spare* none = nullptr; !depot[index].compare_exchange_strong(none, first)) {
        last->next = rest;
        return;
    }
    cache.spares[index] = rest;
    cache.counts[index] -= batch;
    cache.room += batch * bytes;
}

[[gnu::noinline]] bool take_batch(std::size_t index, std::size_t bytes) noexcept {
    if (index >= fine_classes || !in_depot(index)) {
        return false;
    }
    open_cache();
    if (cache.room < batch * bytes) {
        return false;
    }
    cache.spares[index] = depot[index].exchange(nullptr);
    if (cache.spares[index] == nullptr) {
        return false;
    }
    cache.counts[index] = batch;
    cache.room -= batch * bytes;
    return true;
}

}  // namespace

void* allocate_block(std::size_t size) {
    if (size > largest_kept) {
        return ::operator new(size);
    }
    const auto [index, bytes] = class_of(size);
    spare*& first = cache.spares[index];
    if (first == nullptr && !take_batch(index, bytes)) {
        return ::operator new(bytes);
    }
    --cache.counts[index];
    cache.room += bytes;
    return std::exchange(first, first->next);
}

void free_block(void* block, std::size_t size) noexcept {
    if (size <= largest_kept) {
        const auto [index, bytes] = class_of(size);
        if (bytes <= cache.room) {
            cache.room -= bytes;
            cache.spares[index] = new (block) spare{cache.spares[index]};
            if (++cache.counts[index] >= 2 * batch && index < fine_classes && !in_depot(index)) {
                give_batch(index, bytes);
            }
            return;
        }
        open_cache();
    }
    ::operator delete(block);
}

}  // namespace millrace::detail
