#pragma once

#include <cstdint>

#include "mover/frames.hpp"

/// The frames that start a message. docs/wire-format.md describes them; change both together.
namespace millrace::detail::wire {

/// Starts `eager`, which the payload follows, and `announce`. In any space but zero the sender has
/// a number, as a member of it.
struct envelope {
    std::uint32_t type_and_member = 0;
    std::uint32_t space = 0;  ///< Zero between plain endpoints.
    std::uint64_t tag = 0;

    static constexpr int most_members = (1 << 24) - 1;

    static constexpr envelope of(type kind, std::uint32_t space, int member, std::uint64_t tag) {
        return {static_cast<std::uint32_t>(kind) | static_cast<std::uint32_t>(member + 1) << 8,
                space, tag};
    }
    [[nodiscard]] constexpr type kind() const { return static_cast<type>(type_and_member & 0xff); }
    [[nodiscard]] constexpr int member() const {
        return static_cast<int>(type_and_member >> 8) - 1;
    }
};

/// With a `reach` in `flags`, the `place` of the whole message follows.
struct announcement {
    static constexpr std::uint8_t not_ready = 0x80;  ///< Ask for nothing until `ready`.

    envelope to;
    std::uint64_t size = 0;
    std::uint32_t id = 0;  ///< Names the message until `done` or `withdrawn`.
    std::uint32_t flags = 0;
};

/// The most bytes that follow a `notice`.
inline constexpr std::size_t longest_notice = 512;

/// What an unmatched eager message takes from its sender's credit.
constexpr std::size_t cost_of(std::size_t payload) {
    return payload + 96;
}

}  // namespace millrace::detail::wire
