#pragma once

#include <boost/asio/buffer.hpp>
#include <cstddef>
#include <cstdint>
#include <millrace/remote_region.hpp>
#include <span>

namespace millrace {

/// Equal blocks of a buffer or a region, in the order of `indices`. It goes wherever a buffer or a
/// region does, except in a collective.
///
/// `whole` is checked and classified once, and neighbouring blocks move as one. The indices are
/// copied when the operation starts, and one that lies outside `whole` fails it before anything
/// moves.
template <class Whole>
struct block_list {
    Whole whole;
    std::size_t block_size = 0;
    std::span<const std::uint32_t> indices;
};

inline block_list<boost::asio::mutable_buffer> blocks(boost::asio::mutable_buffer whole,
                                                      std::size_t block_size,
                                                      std::span<const std::uint32_t> indices) {
    return {whole, block_size, indices};
}

inline block_list<boost::asio::const_buffer> blocks(boost::asio::const_buffer whole,
                                                    std::size_t block_size,
                                                    std::span<const std::uint32_t> indices) {
    return {whole, block_size, indices};
}

inline block_list<remote_region> blocks(const remote_region& whole, std::size_t block_size,
                                        std::span<const std::uint32_t> indices) {
    return {whole, block_size, indices};
}

}  // namespace millrace
