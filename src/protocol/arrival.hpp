#pragma once

#include <memory>
#include <millrace/status.hpp>

#include "mover/inbound.hpp"
#include "protocol/match_key.hpp"
#include "protocol/wire.hpp"

namespace millrace::detail {

class connection;
struct arrival_order;
struct same_sender;

/// A message that no receive has taken yet: an eager one with its payload, or an announcement
/// with its place, if it gave one. Either follows this in memory. It holds its connection.
class arrival : public list_hook<arrival_order>, public list_hook<same_sender> {
public:
    struct deleter {
        void operator()(arrival* message) const noexcept;
    };
    using pointer = std::unique_ptr<arrival, deleter>;

    static pointer eager(connection& from, const wire::envelope& to, frame_view payload);
    static pointer announced(connection& from, const wire::announcement& header, frame_view place);

    [[nodiscard]] connection& from() const noexcept { return from_; }
    [[nodiscard]] std::size_t size() const noexcept { return size_; }
    [[nodiscard]] match_key key() const noexcept;
    [[nodiscard]] status describe() const noexcept;

    /// Whether it waits in the matcher or for its endpoint to be accepted, rather than being
    /// claimed.
    [[nodiscard]] bool waiting() const noexcept { return list_hook<same_sender>::linked(); }

    /// Its place in the order of arrival, while it waits in the matcher.
    [[nodiscard]] std::uint64_t sequence() const noexcept { return sequence_; }
    void on_queued(std::uint64_t sequence) noexcept { sequence_ = sequence; }

    [[nodiscard]] bool is_eager() const noexcept { return to_.kind() == wire::type::eager; }
    [[nodiscard]] frame_view payload() const noexcept { return trailer(); }

    // Of an announcement.

    [[nodiscard]] std::uint32_t id() const noexcept { return id_; }
    [[nodiscard]] inbound::source source() const noexcept;
    void on_ready() noexcept { ready_ = true; }

    /// It was not matched as it came, so a stream that came with it is gone.
    void on_waiting() noexcept { awaited_ = false; }
    [[nodiscard]] bool awaited() const noexcept { return awaited_; }

    /// The sender can no longer supply a message that a probe had claimed.
    [[nodiscard]] bool lost() const noexcept { return lost_; }
    void on_lost() noexcept { lost_ = true; }

private:
    arrival(connection& from, const wire::envelope& to, std::size_t size) noexcept;
    static pointer make(connection& from, const wire::envelope& to, std::size_t size,
                        frame_view trailer);
    [[nodiscard]] frame_view trailer() const noexcept;

    connection& from_;
    wire::envelope to_;
    std::size_t size_;
    std::uint64_t sequence_ = 0;
    std::uint32_t id_ = 0;
    std::uint8_t reach_ = 0;
    bool ready_ = true;
    bool lost_ = false;
    bool unasked_ : 1 = false;
    bool awaited_ : 1 = true;
};

/// The key of a message with this envelope that came over this endpoint.
inline match_key key_of(const wire::envelope& to, endpoint_id over) noexcept {
    return {.source = wire::is_groups(to.space) ? static_cast<std::uint32_t>(to.member())
                                                : static_cast<std::uint64_t>(over),
            .tag = to.tag,
            .space = to.space};
}

}  // namespace millrace::detail
