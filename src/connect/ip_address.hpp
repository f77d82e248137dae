#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <millrace/error.hpp>
#include <millrace/status.hpp>
#include <optional>
#include <string>
#include <vector>

namespace millrace::detail {

/// An IPv4 or IPv6 address and a port. An IPv4-mapped address becomes plain IPv4.
class ip_address {
public:
    ip_address() = default;
    explicit ip_address(const sockaddr* address) noexcept;
    explicit ip_address(const sockaddr_storage& address) noexcept;

    /// Empty unless `host` is numeric. It looks nothing up.
    static std::optional<ip_address> numeric(const std::string& host, std::uint16_t port);

    /// The address that a socket is bound to.
    static ip_address of_socket(int socket) noexcept;

    [[nodiscard]] const sockaddr_storage& storage() const noexcept { return storage_; }
    [[nodiscard]] const sockaddr* data() const noexcept;
    [[nodiscard]] socklen_t size() const noexcept;
    [[nodiscard]] int family() const noexcept { return storage_.ss_family; }

    [[nodiscard]] std::string host() const;
    [[nodiscard]] std::uint16_t port() const noexcept;
    [[nodiscard]] ip_address with_port(std::uint16_t port) const noexcept;
    [[nodiscard]] bool is_wildcard() const;
    [[nodiscard]] bool is_loopback() const;

    /// What `parse_address` reads.
    [[nodiscard]] std::string text(transport scheme = transport::automatic) const;

private:
    sockaddr_storage storage_{};
};

/// The addresses of `host`, led by an IPv4 one if there is any. A name blocks on the name service.
std::vector<ip_address> resolve_now(const std::string& host, std::uint16_t port, error_code& ec);

}  // namespace millrace::detail
