#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <bit>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <millrace/detail/segment.hpp>
#include <vector>

#include "base/units.hpp"

namespace millrace::detail::tcp {

/// Contiguous bytes, added at the back and taken from the front. It grows on demand.
class byte_queue {
public:
    /// What an idle link keeps.
    static constexpr std::size_t resting_capacity = 4 * kib;

    [[nodiscard]] std::byte* front() const noexcept { return bytes_.get() + head_; }
    [[nodiscard]] std::size_t size() const noexcept { return tail_ - head_; }
    [[nodiscard]] bool empty() const noexcept { return head_ == tail_; }

    /// Room for `more` bytes at the back, or null when memory has run out. It may move the rest.
    std::byte* prepare(std::size_t more) noexcept {
        return capacity_ - tail_ >= more || make_room(more) ? bytes_.get() + tail_ : nullptr;
    }

    void push(std::size_t count) noexcept { tail_ += count; }

    void pop(std::size_t count) noexcept {
        head_ += count;
        if (empty()) {
            head_ = tail_ = 0;
        }
    }

    /// Gives back what a burst made it take.
    void rest() noexcept {
        if (empty() && capacity_ > resting_capacity) {
            bytes_.reset();
            capacity_ = 0;
        }
    }

private:
    using storage = std::unique_ptr<std::byte[]>;  // NOLINT(*-avoid-c-arrays): uninitialised

    bool make_room(std::size_t more) noexcept {
        const std::size_t held = size();
        if (held + more <= capacity_) {
            std::memmove(bytes_.get(), front(), held);
        } else {
            const std::size_t capacity = std::bit_ceil(std::max(held + more, resting_capacity));
            storage larger(new (std::nothrow) std::byte[capacity]);
            if (!larger) {
                return false;
            }
            std::copy_n(front(), held, larger.get());
            bytes_ = std::move(larger);
            capacity_ = capacity;
        }
        head_ = 0;
        tail_ = held;
        return true;
    }

    storage bytes_;
    std::size_t capacity_ = 0;
    std::size_t head_ = 0;
    std::size_t tail_ = 0;
};

/// The pieces of one `sendmsg` or `recvmsg`.
class io_list {  // NOLINT(*-member-init): only `count_` entries are ever read
public:
    /// Bounds one call, however fast the other end is. A piece of a stream fits with its frames.
    static constexpr std::size_t max_bytes = 4 * mib + 64 * kib;

    /// Adds as much as fits, and returns whether that was all. Nothing may follow a false.
    bool add(std::byte* data, std::size_t size) noexcept {
        const std::size_t taken = count_ < pieces_.size() ? std::min(size, max_bytes - bytes_) : 0;
        if (taken != 0) {
            pieces_[count_++] = {data, taken};
            bytes_ += taken;
        }
        return taken == size;
    }

    [[nodiscard]] iovec* pieces() noexcept { return pieces_.data(); }
    [[nodiscard]] std::size_t count() const noexcept { return count_; }

private:
    std::array<iovec, IOV_MAX> pieces_;
    std::size_t count_ = 0;
    std::size_t bytes_ = 0;
};

/// The part of a stream's segments that has not moved yet.
class stream_cursor {
public:
    void assign(segments all) {
        own_.reset();
        rest_.clear();
        std::copy_if(all.rbegin(), all.rend(), std::back_inserter(rest_),
                     [](const segment& piece) { return piece.size != 0; });
    }

    [[nodiscard]] bool done() const noexcept { return rest_.empty(); }

    /// Returns whether all of it fitted.
    bool add_to(io_list& list) const noexcept {
        return std::all_of(rest_.rbegin(), rest_.rend(),
                           [&](const segment& piece) { return list.add(piece.data, piece.size); });
    }

    /// Passes up to `count` bytes, filling them from `source` if given. Returns how many.
    std::size_t advance(std::size_t count, const std::byte* source = nullptr) noexcept {
        std::size_t passed = 0;
        while (passed < count && !done()) {
            segment& next = rest_.back();
            const std::size_t step = std::min(next.size, count - passed);
            if (source != nullptr) {
                std::memcpy(next.data, source + passed, step);
            }
            passed += step;
            next = {next.data + step, next.size - step};
            if (next.size == 0) {
                rest_.pop_back();
            }
        }
        return passed;
    }

    /// Moves what is left into memory of its own, with its bytes if `copy`.
    void detach(bool copy) {
        std::size_t size = 0;
        for (const segment& piece : rest_) {
            size += piece.size;
        }
        if (size == 0) {
            return;
        }
        own_ = std::make_unique_for_overwrite<std::byte[]>(size);  // NOLINT(*-c-arrays)
        std::byte* end = own_.get() + size;
        for (const segment& piece : copy ? segments(rest_) : segments()) {
            std::memcpy(end -= piece.size, piece.data, piece.size);
        }
        rest_.assign(1, {own_.get(), size});
    }

    void rest() noexcept {
        if (done()) {
            own_.reset();
        }
        if (done() && rest_.capacity() * sizeof(segment) > byte_queue::resting_capacity) {
            rest_ = std::vector<segment>();
        }
    }

private:
    std::vector<segment> rest_;         ///< Last first.
    std::unique_ptr<std::byte[]> own_;  // NOLINT(*-c-arrays)
};

}  // namespace millrace::detail::tcp
