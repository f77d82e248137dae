#pragma once

#include "base/spin.hpp"
#include "transport/link.hpp"
#include "transport/shm/layout.hpp"

// A record is a header word and a frame, padded to whole cache lines. The reader watches the word
// where the next header will be, so a small frame crosses in the line that announces it. A position
// counts bytes since the start, and a header holds the frame's size and a stamp of its position.
namespace millrace::detail::shm {

inline constexpr std::size_t header_size = sizeof(std::uint64_t);

constexpr std::size_t record_size(std::size_t frame) noexcept {
    return round_up(header_size + frame, line_size);
}

constexpr std::uint32_t stamp_of(std::uint64_t position) noexcept {
    return static_cast<std::uint32_t>(position / line_size);
}

constexpr std::uint64_t make_header(std::uint64_t position, std::size_t frame) noexcept {
    return std::uint64_t{stamp_of(position)} << 32U | frame;
}

inline std::uint64_t& word_at(side& writer, std::uint64_t position) noexcept {
    return writer.ring[position % ring_size / header_size];
}

inline std::byte* frame_at(side& writer, std::uint64_t position) noexcept {
    return reinterpret_cast<std::byte*>(&word_at(writer, position) + 1);
}

class ring_writer {
public:
    ring_writer(side& own, side& peer) noexcept : own_(&own), peer_(&peer) {}

    [[nodiscard]] std::uint64_t position() const noexcept { return position_; }

    /// Whether the reader claimed to have consumed what was never written.
    [[nodiscard]] bool corrupt() const noexcept { return corrupt_; }

    bool has_room(std::size_t frame) noexcept { return fits(frame) || (refresh() && fits(frame)); }

    [[nodiscard]] std::byte* room() const noexcept { return frame_at(*own_, position_); }

    /// Starts to take the next record's line from the reader, who is watching it.
    void expect_frame() const noexcept { prefetch_to_write(&word_at(*own_, position_)); }

    void commit(std::size_t frame) noexcept {
        const std::uint64_t next = position_ + record_size(frame);
        // A line that was inside a record on the last lap holds bytes that could pass for a header.
        // One that began a record does not, so a run of small frames never touches a second line.
        if (next - position_ > line_size) {
            littered_until_ = next + ring_size;
        }
        if (next < littered_until_) {
            // Relaxed: the header below publishes it.
            std::atomic_ref(word_at(*own_, next)).store(0, std::memory_order_relaxed);
        }
        // Release: the frame is whole before it is seen.
        std::atomic_ref(word_at(*own_, position_))
            .store(make_header(position_, frame), std::memory_order_release);
        position_ = next;
        // The next post's lock waits for this one's stores, so their line had better be here.
        prefetch_to_write(&word_at(*own_, next + 12 * line_size));
    }

private:
    /// The line after the record must be free too, since `commit` may clear its first word.
    [[nodiscard]] bool fits(std::size_t frame) const noexcept {
        return position_ + record_size(frame) + line_size <= consumed_ + ring_size;
    }

    bool refresh() noexcept {
        const std::uint64_t consumed = peer_->consumed.load();
        corrupt_ = corrupt_ || consumed < consumed_ || consumed > position_;
        if (!corrupt_) {
            consumed_ = consumed;
        }
        return !corrupt_;
    }

    side* own_;
    side* peer_;
    std::uint64_t position_ = 0;
    std::uint64_t consumed_ = 0;
    std::uint64_t littered_until_ = 0;
    bool corrupt_ = false;
};

class ring_reader {
public:
    ring_reader(side& own, side& peer) noexcept : own_(&own), peer_(&peer) {}

    [[nodiscard]] std::uint64_t position() const noexcept { return position_; }
    [[nodiscard]] bool corrupt() const noexcept { return corrupt_; }

    /// The next frame, or nothing if there is none or the ring is corrupt.
    frame_view peek() noexcept {
        const std::uint64_t header = std::atomic_ref(word_at(*peer_, position_)).load();
        // The look that follows a frame would otherwise wait for a line of its own.
        __builtin_prefetch(&word_at(*peer_, position_ + line_size));
        __builtin_prefetch(&word_at(*peer_, position_ + 2 * line_size));
        const auto stamp = static_cast<std::uint32_t>(header >> 32U);
        const auto size = static_cast<std::uint32_t>(header);
        if (header == 0 || stamp == stamp_of(position_ - ring_size)) {
            return {};
        }
        if (stamp != stamp_of(position_) || size == 0 || size > max_frame) {
            corrupt_ = true;
            return {};
        }
        return {frame_at(*peer_, position_), size};
    }

    /// Passes a frame. Returns whether that gave room back, which the writer may be waiting for.
    bool pop(frame_view frame) noexcept {
        position_ += record_size(frame.size());
        if (position_ - published_ < release_step) {
            return false;
        }
        published_ = position_;
        own_->consumed.store(position_);
        return true;
    }

private:
    /// Giving room back costs a fence and a cache line, so it is done in steps.
    static constexpr std::size_t release_step = ring_size / 8;
    static_assert(release_step + record_size(max_frame) + line_size <= ring_size,
                  "an empty ring must have room for any frame");

    side* own_;
    side* peer_;
    std::uint64_t position_ = 0;
    std::uint64_t published_ = 0;
    bool corrupt_ = false;
};

}  // namespace millrace::detail::shm
