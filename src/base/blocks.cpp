#include "base/blocks.hpp"

#include <algorithm>
#include <array>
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

}  // namespace

void* allocate_block(std::size_t size) {
    if (size > largest_kept) {
        return ::operator new(size);
    }
    const auto [index, bytes] = class_of(size);
    spare*& first = cache.spares[index];
    if (first == nullptr) {
        return ::operator new(bytes);
    }
    cache.room += bytes;
    return std::exchange(first, first->next);
}

void free_block(void* block, std::size_t size) noexcept {
    if (size <= largest_kept) {
        const auto [index, bytes] = class_of(size);
        if (bytes <= cache.room) {
            cache.room -= bytes;
            cache.spares[index] = new (block) spare{cache.spares[index]};
            return;
        }
        if (!std::exchange(cache.opened, true)) {
            thread_local const cache_owner owner;
        }
    }
    ::operator delete(block);
}

}  // namespace millrace::detail
