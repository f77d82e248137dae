#pragma once

#include <array>
#include <boost/asio/buffer.hpp>
#include <millrace/blocks.hpp>
#include <millrace/detail/segment.hpp>
#include <ranges>
#include <type_traits>
#include <utility>
#include <vector>

namespace millrace::detail {

template <class T>
concept buffer_sequence = boost::asio::is_const_buffer_sequence<std::remove_cvref_t<T>>::value;

/// Elements that mean the same in another process. Pointers and views do not.
template <class T>
concept plain_data =
    std::is_trivially_copyable_v<T> && !std::is_pointer_v<T> && !std::ranges::view<T>;

/// A vector, array, string or span that outlives the call. A string literal is left out, since it
/// would bring its terminating zero.
template <class T>
concept plain_range =
    !buffer_sequence<T> && std::ranges::contiguous_range<T> && std::ranges::sized_range<T> &&
    std::ranges::borrowed_range<T> && plain_data<std::ranges::range_value_t<T>> &&
    !std::is_same_v<std::remove_extent_t<std::remove_reference_t<T>>, const char>;

template <class T>
concept mutable_range =
    plain_range<T> && !std::is_const_v<std::remove_reference_t<std::ranges::range_reference_t<T>>>;

// `T` is the type that a forwarding reference deduces.

template <class T, class Whole>
concept blocks_of = std::is_same_v<std::remove_cvref_t<T>, block_list<Whole>>;

template <class T>
concept local_blocks =
    blocks_of<T, boost::asio::mutable_buffer> || blocks_of<T, boost::asio::const_buffer>;

template <class T>
concept remote_bytes =
    std::is_same_v<std::remove_cvref_t<T>, remote_region> || blocks_of<T, remote_region>;

template <class T>
concept const_buffers = buffer_sequence<T> || plain_range<T> || local_blocks<T>;

template <class T>
concept mutable_buffers = boost::asio::is_mutable_buffer_sequence<std::remove_cvref_t<T>>::value ||
                          mutable_range<T> || blocks_of<T, boost::asio::mutable_buffer>;

/// What a deferred operation may keep a copy of: the list, and never the bytes.
template <class T>
decltype(auto) as_buffers(T& buffers) noexcept {
    if constexpr (buffer_sequence<T> || local_blocks<T>) {
        return std::as_const(buffers);
    } else {
        return boost::asio::buffer(
            std::ranges::data(buffers),
            std::ranges::size(buffers) * sizeof(std::ranges::range_value_t<T>));
    }
}

inline segment to_segment(boost::asio::const_buffer buffer) noexcept {
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): a send only reads through it.
    return {static_cast<std::byte*>(const_cast<void*>(buffer.data())), buffer.size()};
}

/// Calls `use` with a buffer sequence as `segments`, without allocating for a short one; or
/// with blocks as `segment_blocks`.
template <class Buffers, class Use>
void with_segments(const Buffers& buffers, Use use) {
    if constexpr (local_blocks<Buffers>) {
        use(segment_blocks{to_segment(buffers.whole), {buffers.block_size, buffers.indices}});
    } else if constexpr (std::is_convertible_v<const Buffers&, boost::asio::const_buffer>) {
        const segment only = to_segment(buffers);
        use(segments{&only, 1});
    } else {
        auto next = boost::asio::buffer_sequence_begin(buffers);
        const auto end = boost::asio::buffer_sequence_end(buffers);
        std::array<segment, 8> few;
        std::size_t count = 0;
        for (; next != end && count < few.size(); ++next) {
            few[count++] = to_segment(*next);
        }
        if (next == end) {
            use(segments{few.data(), count});
            return;
        }
        std::vector<segment> many(few.begin(), few.end());
        for (; next != end; ++next) {
            many.push_back(to_segment(*next));
        }
        use(segments{many});
    }
}

}  // namespace millrace::detail
