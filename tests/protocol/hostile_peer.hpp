#pragma once

#include <cstddef>
#include <millrace/error.hpp>
#include <span>
#include <vector>

namespace millrace::test {

/// What an engine made of a peer's frames.
struct reception {
    error_code ending;           ///< Of the connection, or no error if it lives.
    bool all_completed = false;  ///< Each operation exactly once, by the end of the context.
    std::size_t held = 0;        ///< The cost of the eager messages that it kept.
};

/// Gives `frames` to an engine with a window of 4 KiB and a budget of 16 KiB. It has receives
/// posted for the tags 0 to 3 (small and large, in host and device memory) and four announced
/// sends, ids 0 to 3. `kind` picks the traits of shared memory, TCP or RDMA.
reception receive_frames(std::size_t kind, std::span<const std::vector<std::byte>> frames);

}  // namespace millrace::test
