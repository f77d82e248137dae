#pragma once

#include <array>
#include <boost/asio/buffer.hpp>
#include <millrace/detail/segment.hpp>
#include <type_traits>
#include <vector>

namespace millrace::detail {

template <class T>
concept const_buffers = boost::asio::is_const_buffer_sequence<T>::value;

template <class T>
concept mutable_buffers = boost::asio::is_mutable_buffer_sequence<T>::value;

inline segment to_segment(boost::asio::const_buffer buffer) noexcept {
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): a send only reads through it.
    return {static_cast<std::byte*>(const_cast<void*>(buffer.data())), buffer.size()};
}

/// Calls `use` with a buffer sequence as `segments`, without allocating for a short one.
template <class Buffers, class Use>
void with_segments(const Buffers& buffers, Use use) {
    if constexpr (std::is_convertible_v<const Buffers&, boost::asio::const_buffer>) {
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
