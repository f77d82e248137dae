#pragma once

#include <list>

#include "connect/channel.hpp"
#include "connect/handshake.hpp"
#include "connect/services.hpp"
#include "connect/wakeup.hpp"

namespace millrace::detail {

/// One listener's unfinished handshakes, limited in time and in number.
class lobby {
public:
    static constexpr std::size_t capacity = 256;

    /// `terms.accepted` may destroy the lobby.
    lobby(connector_services& services, handshake::offer to_make, listener_terms terms);

    [[nodiscard]] bool full() const noexcept { return visitors_.size() >= capacity; }

    /// Turns away the oldest handshake that has stalled, if one has. An honest peer tries again.
    bool evict_stalled();

    /// Starts a handshake. `over` is the transport that `first` would become.
    void admit(std::unique_ptr<handshake_channel> first, transport over, const ip_address& peer);

    /// Takes a second connection, which must present the ticket of a handshake that is under way.
    void admit_second(std::unique_ptr<handshake_channel> second, transport over);

private:
    struct visitor {
        visitor(boost::asio::io_context& io, handshake::listening_side start)
            : side(std::move(start)), deadline(io) {}

        handshake::listening_side side;
        std::optional<greeting> own;  ///< Empty if it is to be turned away.
        std::string address;
        std::chrono::steady_clock::time_point arrival = std::chrono::steady_clock::now();
        transport first_over = transport::automatic;
        std::unique_ptr<handshake_channel> first;
        std::unique_ptr<handshake_channel> shm;
        std::unique_ptr<handshake_channel> rdma;
        std::unique_ptr<link> second_link;  ///< If it chose one of those two.
        wakeup deadline;
    };

    /// A second connection that has yet to say whose it is.
    struct stranger {
        explicit stranger(boost::asio::io_context& io) : deadline(io) {}

        std::unique_ptr<handshake_channel> second;
        wakeup deadline;
    };

    using place = std::list<visitor>::iterator;

    void receive(place who);
    void on_message(place who, const error_code& ec, const handshake::bytes& message);
    void on_choice(place who);
    void on_accepted(place who);
    void on_failure(place who, const handshake::step& last);
    void await_hang_up(place who);
    void on_ticket(std::unique_ptr<handshake_channel> second, transport over,
                   const handshake::bytes& message);
    void limit_time(wakeup& deadline, wakeup::action expire) const;

    connector_services& services_;
    handshake::offer offer_;
    listener_terms terms_;
    std::list<visitor> visitors_;  ///< Oldest first.
    std::list<stranger> strangers_;
    bool warned_ = false;
};

}  // namespace millrace::detail
