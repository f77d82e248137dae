#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace millrace::detail {

/// Where the bytes of an operation lie in a whole: in some of its equal blocks or, by default, all
/// together at its start.
class block_layout {
public:
    static constexpr std::size_t most_blocks = std::size_t{1} << 22U;

    block_layout() = default;

    /// `block_size` is not zero.
    block_layout(std::size_t block_size, std::vector<std::uint32_t> indices) noexcept
        : block_size_(block_size), indices_(std::move(indices)) {
        std::uint32_t highest = 0;
        std::size_t neighbours = 0;
        std::uint64_t follower = UINT64_MAX;
        for (const std::uint32_t index : indices_) {
            neighbours += index == follower ? 1 : 0;
            follower = std::uint64_t{index} + 1;
            highest = std::max(highest, index);
        }
        runs_ = indices_.size() - neighbours;
        blocks_needed_ = indices_.empty() ? 0 : std::uint64_t{highest} + 1;
    }

    /// Zero if it has no blocks.
    [[nodiscard]] std::size_t block_size() const noexcept { return block_size_; }
    [[nodiscard]] const std::vector<std::uint32_t>& indices() const noexcept { return indices_; }

    /// How many stretches of neighbours the blocks make.
    [[nodiscard]] std::size_t runs() const noexcept { return runs_; }

    /// Whether an operation of `size` bytes stays within `whole`.
    [[nodiscard]] bool fits(std::size_t size, std::size_t whole) const noexcept {
        return block_size_ == 0 ? size <= whole : blocks_needed_ <= whole / block_size_;
    }

    struct run {
        std::size_t offset;  ///< In the whole.
        std::size_t size;
    };

    /// From the operation's byte `offset`, for as far as its bytes are neighbours or `limit`.
    [[nodiscard]] run at(std::size_t offset, std::size_t limit) const noexcept {
        if (block_size_ == 0) {
            return {offset, limit};
        }
        const std::size_t first = offset / block_size_;
        const std::size_t skipped = offset - first * block_size_;
        std::size_t size = block_size_ - skipped;
        for (std::size_t next = first + 1; size < limit && next < indices_.size() &&
                                           indices_[next] == std::uint64_t{indices_[next - 1]} + 1;
             ++next) {
            size += block_size_;
        }
        return {indices_[first] * block_size_ + skipped, std::min(size, limit)};
    }

private:
    std::size_t block_size_ = 0;
    std::vector<std::uint32_t> indices_;
    std::size_t runs_ = 0;
    std::uint64_t blocks_needed_ = 0;
};

}  // namespace millrace::detail
