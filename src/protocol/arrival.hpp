#pragma once

#include <memory>
#include <millrace/status.hpp>
#include <optional>

#include "protocol/fifo_table.hpp"
#include "protocol/wire.hpp"

namespace millrace::detail {

class connection;
struct same_sender;

/// A message that no receive has taken yet: an eager one with its payload, or an announcement
/// with its place, if it gave one. Either follows this in memory. It holds its connection.
class arrival : public list_hook<same_key>, public list_hook<same_sender> {
public:
    struct deleter {
        void operator()(arrival* message) const noexcept;
    };
    using pointer = std::unique_ptr<arrival, deleter>;

    /// The sender can no longer supply a message that a probe had claimed.
    static constexpr std::uint8_t lost = 0x40;

    static pointer eager(connection& from, const wire::envelope& to, frame_view payload);
    static pointer announced(connection& from, const wire::announcement& header, frame_view place);

    [[nodiscard]] bool is_eager() const noexcept { return to.kind() == wire::type::eager; }
    [[nodiscard]] std::uint8_t reach() const noexcept { return flags & wire::reach::any; }
    [[nodiscard]] bool ready() const noexcept {
        return (flags & wire::announcement::not_ready) == 0;
    }

    /// Whether it waits in the matcher or for its endpoint to be accepted, rather than being
    /// claimed.
    [[nodiscard]] bool waiting() const noexcept { return list_hook<same_sender>::linked(); }

    [[nodiscard]] frame_view trailer() const noexcept;
    [[nodiscard]] match_key key() const noexcept;
    [[nodiscard]] status describe() const noexcept;

    connection& from;
    wire::envelope to;
    std::size_t size = 0;
    // Packed, since half a million of these may wait.
    std::uint32_t sequence = 0;
    std::uint32_t id : 24 = 0;
    std::uint32_t flags : 8 = 0;

private:
    arrival(connection& sender, const wire::envelope& envelope, std::size_t bytes) noexcept;
    static pointer make(connection& from, const wire::envelope& to, std::size_t size,
                        frame_view trailer);
};

/// The key of a message with this envelope that came over this endpoint.
inline match_key key_of(const wire::envelope& to, endpoint_id over) noexcept {
    return {.source = to.space == 0 ? static_cast<std::uint64_t>(over)
                                    : static_cast<std::uint32_t>(to.rank()),
            .tag = to.tag,
            .space = to.space};
}

}  // namespace millrace::detail
