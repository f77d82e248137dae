#pragma once

#include <sys/mman.h>

#include <cerrno>
#include <chrono>
#include <system_error>
#include <thread>

#include "base/units.hpp"
#include "memory/address_space.hpp"

namespace millrace::test {

inline constexpr int read_write = PROT_READ | PROT_WRITE;
inline constexpr int private_anonymous = MAP_PRIVATE | MAP_ANONYMOUS;

/// For the system calls that set a test up.
inline void must(bool succeeded, const char* what) {
    if (!succeeded) {
        throw std::system_error(errno, std::generic_category(), what);
    }
}

/// A mapping with no neighbours, at the bottom of a large gap. Linux fills gaps from the top, so no
/// other thread takes an address that a test has unmapped for a moment.
class mapped_memory {
public:
    explicit mapped_memory(std::size_t size, int flags = private_anonymous, int fd = -1)
        : size_(size) {
        constexpr std::size_t gap = 256 * detail::mib;
        void* room = mmap(nullptr, reserved() + gap, PROT_NONE, private_anonymous, -1, 0);
        must(room != MAP_FAILED, "mmap");
        data_ = static_cast<std::byte*>(room) + guard;
        munmap(data_ - guard + reserved(), gap);
        must(mmap(data_, size, read_write, flags | MAP_FIXED, fd, 0) == data_, "mmap");
    }
    mapped_memory(const mapped_memory&) = delete;
    mapped_memory& operator=(const mapped_memory&) = delete;
    ~mapped_memory() { munmap(data_ - guard, reserved()); }

    [[nodiscard]] std::byte* data() const noexcept { return data_; }
    [[nodiscard]] detail::segment all() const noexcept { return {data_, size_}; }

    [[nodiscard]] detail::segment part(std::size_t offset, std::size_t size) const noexcept {
        return {data_ + offset, size};
    }

    [[nodiscard]] detail::segment pages(std::size_t first, std::size_t count = 1) const noexcept {
        return part(first * detail::page_size(), count * detail::page_size());
    }

private:
    static constexpr std::size_t guard = 64 * detail::kib;

    [[nodiscard]] std::size_t reserved() const noexcept { return size_ + (2 * guard); }

    std::byte* data_ = nullptr;
    std::size_t size_;
};

inline void discard(detail::segment range) {
    must(madvise(range.data, range.size, MADV_DONTNEED) == 0, "madvise");
}

/// Whether `condition` comes true within a generous deadline.
template <class Condition>
bool eventually(const Condition& condition) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
    while (!condition()) {
        if (std::chrono::steady_clock::now() > deadline) {
            return false;
        }
        std::this_thread::yield();
    }
    return true;
}

}  // namespace millrace::test
