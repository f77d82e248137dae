#include <algorithm>
#include <cerrno>

#include "base/error.hpp"
#include "base/log.hpp"
#include "connect/dialer.hpp"
#include "connect/handshake.hpp"
#include "connect/setbacks.hpp"
#include "connect/sockets.hpp"
#include "transport/shm/shm.hpp"

namespace millrace::detail {
namespace {

using namespace std::chrono_literals;
using handshake::setback;

// How long a transport may take while a slower one is left to try. A fabric that drops RDMA packets
// is common, whereas shared memory is slow only on an overloaded host.
constexpr std::chrono::milliseconds shm_patience = 10s;
constexpr std::chrono::milliseconds rdma_patience = 5s;

// Between calls on a busy listener.
constexpr std::chrono::milliseconds first_pause = 50ms;
constexpr std::chrono::milliseconds longest_pause = 800ms;

/// One connect: dial, prove the key, then try the offered transports from the best down.
///
/// A faster transport needs a second connection. It counts only once it has been chosen and
/// accepted on the first, so the two sides agree however late an abandoned attempt completes.
class connecting final : public connector_task {
public:
    connecting(connector_services& services, std::string_view address, std::string key,
               const greeting& own, connector::on_connected connected)
        : services_(services),
          address_(trim(address)),
          key_(std::move(key)),
          own_(own),
          connected_(std::move(connected)),
          side_(key_),
          next_step_(services.io),
          deadline_(services.io) {
        next_step_.soon([this] { start(); });
    }

    [[nodiscard]] std::string address() const override { return address_; }

private:
    struct passed_over {
        setback why = setback::none;
        std::string particulars;
    };

    void start() {
        error_code ec;
        target_ = parse_address(address_, ec);
        forced_ = services_.forced_by(target_, ec);
        if (!ec && target_.port == 0) {
            ec = make_error(error::invalid_address, "cannot connect to ", address_,
                            ": port 0 is only for listening; use the listener's address()");
        }
        if (ec) {
            finish(ec, {});
            return;
        }
        if (services_.limits.connect_timeout > 0ms) {
            deadline_.after(services_.limits.connect_timeout, [this] { on_deadline(); });
        }
        dial();
    }

    void dial() {
        dialer_.emplace(services_, target_, key_, std::bind_front(&connecting::on_dialled, this));
    }

    void on_dialled(const error_code& ec, std::unique_ptr<handshake_channel> opened,
                    const ip_address& peer) {
        if (ec) {
            finish(ec, {});
            return;
        }
        dialer_.reset();
        peer_ = peer;
        first_ = std::move(opened);
        first_->send(side_.first_message());
        receive();
    }

    void receive() { first_->receive(std::bind_front(&connecting::on_message, this)); }

    void on_message(const error_code& ec, const handshake::bytes& message) {
        using enum handshake::connecting_side::state;
        const handshake::step step = ec ? handshake::step{{}, ec} : side_.on_message(message);
        for (const handshake::bytes& reply : step.replies) {
            first_->send(reply);
        }
        if (ec || side_.current() == failed) {
            fail(error::connection_failed, step.failure);
        } else if (side_.current() == turned_away) {
            on_turned_away();
        } else if (dead_end_) {
            fail(error::no_transport, dead_end_);
        } else if (side_.current() == done) {
            on_accepted();
        } else {
            receive();
            if (side_.current() == choosing && step.failure) {
                pass_over(setback::failed, step.failure);
            } else if (side_.current() == choosing) {
                on_offer();
            }
        }
    }

    void on_turned_away() {
        turned_away_ = true;
        abandon_attempt();
        first_.reset();
        side_ = handshake::connecting_side(key_);
        without_shm_ = without_rdma_ = {};
        dead_end_ = {};
        next_step_.after(pause_, [this] { dial(); });
        pause_ = std::min(2 * pause_, longest_pause);
    }

    void on_offer() {
        const transport theirs = side_.offered().forced;
        if (theirs != transport::automatic && forced_ != transport::automatic &&
            theirs != forced_) {
            fail(error::no_transport,
                 make_error(error::no_transport, "this side allows only ", title_of(forced_),
                            " and the listener only ", title_of(theirs)));
            return;
        }
        const transport only = theirs == transport::automatic ? forced_ : theirs;
        may_fall_back_ = only == transport::automatic;
        attempt(may_fall_back_ ? transport::shm : only);
    }

    void attempt(transport kind) {
        trying_ = kind;
        if (kind == transport::tcp || target_.scheme == transport::rdma) {
            choose();
            return;
        }
        const handshake::route& way =
            kind == transport::shm ? side_.offered().shm : side_.offered().rdma;
        if (!way.open) {
            pass_over(setback::listener_lacks, make_error(error::no_transport, way.text));
            return;
        }
        if (may_fall_back_) {
            next_step_.after(patience(), [this] { pass_over(setback::too_slow); });
        }
        if (kind == transport::shm) {
            attempt_shm(way.text);
        } else {
            attempt_rdma(way.text);
        }
    }

    [[nodiscard]] std::chrono::milliseconds patience() const {
        const auto usual = trying_ == transport::shm ? shm_patience : rdma_patience;
        const auto limit = services_.limits.connect_timeout;
        return limit > 0ms ? std::min(usual, limit / 3) : usual;
    }

    void attempt_shm(const std::string& name) {
        opened_socket opened = connect_unix(name);
        if (opened.problem == ECONNREFUSED) {
            pass_over(setback::other_host);
        } else if (opened.problem != 0) {
            pass_over(setback::failed, system_failure(error::no_transport,
                                                      "cannot open a Unix socket", opened.problem));
        } else if (!peer_is_same_user(opened.socket.get())) {
            pass_over(setback::other_user);
        } else {
            present_ticket(make_unix_channel(
                services_.io, std::move(opened.socket), [this](unforked_fd socket, error_code& ec) {
                    return create_shm_link(std::move(socket), services_.fallbacks, ec);
                }));
        }
    }

    void attempt_rdma(const std::string& address) {
        error_code ec;
        if (services_.rdma(ec) == nullptr) {
            pass_over(setback::connector_lacks, ec);
            return;
        }
        const parsed_address offered = parse_address(address, ec);
        if (ec) {
            pass_over(setback::failed, ec);
            return;
        }
        dialer_.emplace(services_, parsed_address{transport::rdma, offered.host, offered.port},
                        key_,
                        [this](const error_code& failure, std::unique_ptr<handshake_channel> opened,
                               const ip_address& /*peer*/) {
                            if (failure) {
                                pass_over(setback::failed, failure);
                            } else {
                                present_ticket(std::move(opened));
                            }
                        });
    }

    void present_ticket(std::unique_ptr<handshake_channel> opened) {
        second_ = std::move(opened);
        second_->send(side_.ticket_for(trying_));
        second_->receive(std::bind_front(&connecting::on_ticket, this));
    }

    void on_ticket(error_code ec, const handshake::bytes& message) {
        if (!ec && !side_.is_listeners_ticket(trying_, message)) {
            ec = make_error(error::no_transport,
                            "what answered at the offered address is not the listener");
        }
        if (!ec) {
            candidate_ = second_->into_link(ec);
        }
        if (ec) {
            pass_over(setback::failed, ec);
        } else {
            choose();
        }
    }

    void choose() {
        next_step_.cancel();
        first_->send(side_.choose({own_, trying_, without_shm_.why, without_rdma_.why}));
    }

    void pass_over(setback why, const error_code& cause = {}) {
        const std::string particulars = cause ? cause.message() : "";
        if (!may_fall_back_ || trying_ == transport::tcp) {
            const error kind =
                cause == error::out_of_resources ? error::out_of_resources : error::no_transport;
            const error_code ec = make_error(kind, "only ", title_of(trying_), " is allowed, but ",
                                             describe(why), cause ? ": " : "", particulars);
            if (kind == error::no_transport &&
                side_.current() == handshake::connecting_side::state::choosing &&
                (why == setback::other_host || why == setback::failed) &&
                trying_ != transport::tcp && target_.scheme != transport::rdma) {
                ask_whether_still_there(ec);
            } else {
                fail(kind, ec);
            }
            return;
        }
        abandon_attempt();
        (trying_ == transport::shm ? without_shm_ : without_rdma_) = {why, particulars};
        attempt(trying_ == transport::shm ? transport::rdma : transport::tcp);
    }

    /// A listener that has just closed refuses a second connection too. One that is still there
    /// answers the choice of a connection that it does not have, and the other hangs up.
    void ask_whether_still_there(const error_code& cause) {
        dead_end_ = cause;
        abandon_attempt();
        choose();
    }

    void abandon_attempt() {
        next_step_.cancel();
        dialer_.reset();
        second_.reset();
        candidate_.reset();
    }

    void on_accepted() {
        error_code ec;
        std::unique_ptr<link> carrier = candidate_ ? std::move(candidate_) : first_->into_link(ec);
        if (ec) {
            fail(error::connection_failed, ec);
            return;
        }
        carrier->watch_host(services_.limits.peer_timeout, first_->into_socket());
        note_setback(services_.fallbacks, transport::shm, without_shm_.why,
                     without_shm_.particulars);
        note_setback(services_.fallbacks, transport::rdma, without_rdma_.why,
                     without_rdma_.particulars);
        log(log_level::info, "connected to ", address_, " over ", title_of(trying_));
        finish({}, {std::move(carrier), side_.offered().sender, peer_.text(target_.scheme), own_});
    }

    void on_deadline() {
        std::string stage = "nothing answered";
        if (dead_end_ || side_.current() == handshake::connecting_side::state::choosing) {
            stage = concat(title_of(trying_), " did not connect");
        } else if (turned_away_) {
            stage =
                "the listener was busy, or had too many connections waiting to be accepted, and "
                "did not take this one";
        } else if (first_) {
            stage = "the listener did not finish the handshake";
        }
        fail(error::connection_failed, make_error(error::connection_failed, stage, " within ",
                                                  format_duration(services_.limits.connect_timeout),
                                                  " (MILLRACE_CONNECT_TIMEOUT)"));
    }

    /// Adds the address to `cause`. A key or a version that does not match keeps its own kind.
    void fail(error kind, const error_code& cause) {
        for (const error telling :
             {error::wrong_key, error::version_mismatch, error::protocol_violation}) {
            kind = cause == telling ? telling : kind;
        }
        finish(make_error(kind, "cannot connect to ", address_, ": ", cause.message()), {});
    }

    /// The callback may destroy this, so nothing follows a call.
    void finish(error_code ec, established result) {
        abandon_attempt();
        deadline_.cancel();
        first_.reset();
        std::exchange(connected_, {})(ec, std::move(result));
    }

    connector_services& services_;
    std::string address_;
    std::string key_;
    greeting own_;
    connector::on_connected connected_;
    parsed_address target_;
    transport forced_ = transport::automatic;
    ip_address peer_;

    handshake::connecting_side side_;
    transport trying_ = transport::automatic;
    bool may_fall_back_ = false;
    passed_over without_shm_;
    passed_over without_rdma_;
    error_code dead_end_;  ///< Why it fails, once the listener has shown that it is still there.
    bool turned_away_ = false;
    std::chrono::milliseconds pause_ = first_pause;

    std::optional<dialer> dialer_;
    std::unique_ptr<handshake_channel> first_;
    std::unique_ptr<handshake_channel> second_;
    std::unique_ptr<link> candidate_;
    wakeup next_step_;
    wakeup deadline_;
};

}  // namespace

std::unique_ptr<connector_task> start_connecting(connector_services& services,
                                                 std::string_view address, std::string key,
                                                 const greeting& own,
                                                 connector::on_connected connected) {
    return std::make_unique<connecting>(services, address, std::move(key), own,
                                        std::move(connected));
}

}  // namespace millrace::detail
