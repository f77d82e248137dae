#include <sodium.h>

#include <algorithm>
#include <cerrno>

#include "base/error.hpp"
#include "base/log.hpp"
#include "connect/interfaces.hpp"
#include "connect/lobby.hpp"
#include "connect/sockets.hpp"
#include "transport/shm/shm.hpp"

namespace millrace::detail {
namespace {

/// While connections wait in the backlog for room or for descriptors, it is looked at this often.
constexpr std::chrono::milliseconds pause_when_full{20};

/// Connections that are taken before other handlers get a turn.
constexpr int accept_batch = 32;

/// Nobody can guess it, so no process on any host can take it first.
std::string random_socket_name() {
    constexpr std::size_t random_bytes = 16;
    std::array<char, (2 * random_bytes) + 1> digits{};
    sodium_bin2hex(digits.data(), digits.size(), handshake::random_token().data(), random_bytes);
    return concat("millrace-", digits.data());
}

error_code listen_failure(const ip_address& address, int number) {
    const std::string what = concat("cannot listen on ", address.text());
    if (number == EADDRINUSE) {
        return make_error(error::listen_failed, what,
                          ": the address is already in use; port 0 takes a free one");
    }
    if (number == EADDRNOTAVAIL) {
        return make_error(error::listen_failed, what,
                          ": no interface of this host has that address");
    }
    return system_failure(error::listen_failed, what, number);
}

/// The ports of one listener. What arrives at them goes to its lobby.
class listening final : public connector_task {
public:
    explicit listening(connector_services& services)
        : services_(services), tcp_(services.io), unix_(services.io) {}

    [[nodiscard]] std::string address() const override { return address_; }

    error_code open(std::string_view text, listener_terms terms) {
        key_ = terms.key;
        error_code ec;
        const parsed_address address = parse_address(text, ec);
        offer_.forced = services_.forced_by(address, ec);
        if (!ec) {
            ec = address.scheme == transport::rdma ? open_rdma_alone(address) : open_ports(address);
        }
        if (!ec) {
            lobby_.emplace(services_, offer_, std::move(terms));
            log(log_level::info, "listening on ", address_);
        }
        return ec;
    }

private:
    struct door {
        explicit door(boost::asio::io_context& io) : knock(io) {}
        door(const door&) = delete;
        door& operator=(const door&) = delete;

        /// Closing would not free the port while a child that has yet to run holds it.
        ~door() { ::shutdown(socket.get(), SHUT_RDWR); }

        unforked_fd socket;
        wakeup knock;
    };

    error_code open_rdma_alone(const parsed_address& address) {
        error_code ec;
        const std::vector<ip_address> own = services_.rdma_addresses(ec);
        if (ec) {
            return ec;
        }
        const std::vector<ip_address> wanted =
            address.host.empty() ? std::vector{own.front().with_port(address.port)}
                                 : resolve_now(address.host, address.port, ec);
        if (ec) {
            return ec;
        }
        const ip_address bound =
            listen_rdma(wanted.front(), ec, [this](auto carrier, const sockaddr_storage& peer) {
                lobby_->admit(make_link_channel(services_.io, std::move(carrier)), transport::rdma,
                              ip_address(peer));
            });
        address_ = (bound.is_wildcard() ? own.front().with_port(bound.port()) : bound)
                       .text(transport::rdma);
        return ec;
    }

    error_code open_ports(const parsed_address& address) {
        error_code ec;
        const ip_address advertised = open_tcp(address, ec);
        const auto allowed = [&](transport kind) {
            return !ec && (offer_.forced == transport::automatic || offer_.forced == kind);
        };
        const auto route_to = [&](const std::string& where, const error_code& problem) {
            ec = offer_.forced == transport::automatic ? error_code() : problem;
            return problem ? handshake::route{false, problem.message()}
                           : handshake::route{true, where};
        };
        error_code problem;
        if (allowed(transport::shm)) {
            const std::string name = open_unix(problem);
            offer_.shm = route_to(name, problem);
        }
        if (allowed(transport::rdma)) {
            const std::string where = open_rdma_beside(advertised, problem);
            offer_.rdma = route_to(where, problem);
        }
        // `rdma://` would say that there is no TCP port.
        address_ = advertised.text(offer_.forced == transport::rdma ? transport::automatic
                                                                    : offer_.forced);
        return ec;
    }

    /// Returns the address to advertise.
    ip_address open_tcp(const parsed_address& address, error_code& ec) {
        const std::vector<ip_address> wanted =
            resolve_now(address.host.empty() ? "127.0.0.1" : address.host, address.port, ec);
        if (ec) {
            return {};
        }
        opened_socket opened = listen_tcp(wanted.front());
        if (opened.problem != 0) {
            ec = listen_failure(wanted.front(), opened.problem);
            return {};
        }
        tcp_.socket = std::move(opened.socket);
        await(tcp_);
        const ip_address bound = ip_address::of_socket(tcp_.socket.get());
        if (!bound.is_wildcard()) {
            return bound;
        }
        std::vector<interface_address> all = list_interfaces(ec);
        return ec ? bound
                  : choose_interface(std::move(all), services_.limits.interface, bound.family(), ec)
                        .with_port(bound.port());
    }

    std::string open_unix(error_code& ec) {
        std::string name = random_socket_name();
        opened_socket opened = listen_unix(name);
        if (opened.problem != 0) {
            ec = system_failure(error::no_transport, "cannot listen on a Unix socket",
                                opened.problem);
            return {};
        }
        unix_.socket = std::move(opened.socket);
        await(unix_);
        return name;
    }

    /// Peers that reach the TCP port can surely reach its address, so that one is preferred.
    std::string open_rdma_beside(const ip_address& advertised, error_code& ec) {
        const std::vector<ip_address> own = services_.rdma_addresses(ec);
        if (ec) {
            return {};
        }
        const auto shared = std::ranges::find(own, advertised.host(), &ip_address::host);
        return listen_rdma((shared == own.end() ? own.front() : *shared).with_port(0), ec,
                           [this](auto carrier, const sockaddr_storage& /*peer*/) {
                               lobby_->admit_second(
                                   make_link_channel(services_.io, std::move(carrier)),
                                   transport::rdma);
                           })
            .text();
    }

    ip_address listen_rdma(const ip_address& address, error_code& ec,
                           rdma_network::on_accepted accepted) {
        rdma_ = services_.rdma(ec)->listen(address.storage(), key_, std::move(accepted), ec);
        return ec ? address : ip_address(rdma_->local_address());
    }

    void await(door& at) {
        at.knock.when_readable(at.socket.get(), [this, &at] { on_knock(at); });
    }

    void pause(door& at) {
        at.knock.after(pause_when_full, [this, &at] { await(at); });
    }

    void on_knock(door& at) {
        await(at);
        for (int taken = 0; taken < accept_batch && accept_one(at, taken == 0); ++taken) {
        }
    }

    /// Room is made only for a connection that is `known` to be waiting.
    bool accept_one(door& at, bool known) {
        const bool full = &at == &tcp_ && lobby_->full();
        sockaddr_storage peer{};
        opened_socket opened = full ? opened_socket{} : accept_from(at.socket.get(), peer);
        if (opened.socket) {
            admit(at, std::move(opened.socket), peer);
            return true;
        }
        if (known && opened.problem != EAGAIN && opened.problem != ECONNABORTED) {
            if (!full && !std::exchange(warned_, true)) {
                log(log_level::warning,
                    system_failure(error::listen_failed,
                                   concat("connections to ", address_, " must wait"),
                                   opened.problem)
                        .message());
            }
            if (!lobby_->evict_stalled()) {
                pause(at);
            }
        }
        return false;
    }

    void admit(const door& at, unforked_fd socket, const sockaddr_storage& peer) {
        if (&at == &tcp_) {
            lobby_->admit(make_tcp_channel(services_.io, std::move(socket)), transport::tcp,
                          ip_address(peer));
        } else if (peer_is_same_user(socket.get())) {
            // The peer sends the rings before its choice, so they are there to be joined.
            const auto join = [this](unforked_fd chosen, error_code& ec) {
                return join_shm_link(std::move(chosen), services_.fallbacks, ec);
            };
            lobby_->admit_second(make_unix_channel(services_.io, std::move(socket), join),
                                 transport::shm);
        }
    }

    connector_services& services_;
    std::string address_;
    std::string key_;
    handshake::offer offer_;
    std::optional<lobby> lobby_;
    door tcp_;
    door unix_;
    std::unique_ptr<rdma_activity> rdma_;
    bool warned_ = false;
};

}  // namespace

std::unique_ptr<connector_task> start_listening(connector_services& services,
                                                std::string_view address, listener_terms terms,
                                                error_code& ec) {
    auto task = std::make_unique<listening>(services);
    ec = task->open(address, std::move(terms));
    return ec ? nullptr : std::move(task);
}

}  // namespace millrace::detail
