#pragma once

#include <cstdint>
#include <vector>

#include "base/blocks.hpp"
#include "base/intrusive_list.hpp"

namespace millrace::detail {

class outbound;

/// The windows through which the peer may read part of a message. The memory under them stays
/// registered, and the send incomplete, until the link has revoked them.
struct window_set : list_hook<> {
    explicit window_set(outbound& of) noexcept : owner(of) {}

    outbound& owner;
    std::vector<std::uint16_t, block_allocator<std::uint16_t>> windows;
};

}  // namespace millrace::detail
