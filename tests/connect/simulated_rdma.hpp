#pragma once

#include <cstdint>

namespace millrace::test {

/// What `open_rdma` gives in this program: a fabric of socket pairs, with faults that Soft-RoCE
/// cannot be made to show.
enum class fabric : std::uint8_t {
    absent,
    working,
    cramped,     ///< A link has room for one frame, and gets it back late.
    hanging,     ///< A connect never ends.
    mute,        ///< A connect succeeds, and nothing ever answers on it.
    cannot_pin,  ///< A connect fails for want of locked memory.
};

extern fabric simulated_fabric;

}  // namespace millrace::test
