#include "connect/ip_address.hpp"

#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <memory>

#include "base/error.hpp"
#include "connect/address.hpp"

namespace millrace::detail {
namespace {

// The port is at the same place in both families.
constexpr std::size_t port_offset = offsetof(sockaddr_in, sin_port);
static_assert(port_offset == offsetof(sockaddr_in6, sin6_port));

int look_up(const std::string& host, std::uint16_t port, int flags,
            std::vector<ip_address>& found) {
    addrinfo hints{};
    hints.ai_flags = flags;
    hints.ai_socktype = SOCK_STREAM;
    addrinfo* first = nullptr;
    const int result = getaddrinfo(host.c_str(), nullptr, &hints, &first);
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
    for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
        found.push_back(ip_address(entry->ai_addr).with_port(port));
    }
    return result;
}

}  // namespace

ip_address::ip_address(const sockaddr* address) noexcept {
    storage_.ss_family = address->sa_family;
    std::memcpy(&storage_, address, size());
    sockaddr_in6 six{};
    std::memcpy(&six, &storage_, sizeof six);
    if (family() == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&six.sin6_addr)) {
        sockaddr_in four{AF_INET, six.sin6_port, {}, {}};
        std::memcpy(&four.sin_addr, &six.sin6_addr.s6_addr[12], sizeof four.sin_addr);
        std::memcpy(&storage_, &four, sizeof four);
    }
}

ip_address::ip_address(const sockaddr_storage& address) noexcept
    : ip_address(reinterpret_cast<const sockaddr*>(&address)) {}

std::optional<ip_address> ip_address::numeric(const std::string& host, std::uint16_t port) {
    std::vector<ip_address> found;
    look_up(host, port, AI_NUMERICHOST, found);
    return found.empty() ? std::nullopt : std::optional(found.front());
}

ip_address ip_address::of_socket(int socket) noexcept {
    sockaddr_storage bound{};
    socklen_t size = sizeof bound;
    getsockname(socket, reinterpret_cast<sockaddr*>(&bound), &size);
    return ip_address(bound);
}

const sockaddr* ip_address::data() const noexcept {
    return reinterpret_cast<const sockaddr*>(&storage_);
}

socklen_t ip_address::size() const noexcept {
    return family() == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
}

std::string ip_address::host() const {
    std::array<char, NI_MAXHOST> text{};
    getnameinfo(data(), size(), text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
    return text.data();
}

std::uint16_t ip_address::port() const noexcept {
    std::uint16_t port = 0;
    std::memcpy(&port, reinterpret_cast<const std::byte*>(&storage_) + port_offset, sizeof port);
    return ntohs(port);
}

ip_address ip_address::with_port(std::uint16_t port) const noexcept {
    ip_address changed = *this;
    port = htons(port);
    std::memcpy(reinterpret_cast<std::byte*>(&changed.storage_) + port_offset, &port, sizeof port);
    return changed;
}

bool ip_address::is_wildcard() const {
    return host() == (family() == AF_INET6 ? "::" : "0.0.0.0");
}

bool ip_address::is_loopback() const {
    return host().starts_with("127.") || host() == "::1";
}

std::string ip_address::text(transport scheme) const {
    return format_address({scheme, host(), port()});
}

std::vector<ip_address> resolve_now(const std::string& host, std::uint16_t port, error_code& ec) {
    std::vector<ip_address> found;
    const int result = look_up(host, port, 0, found);
    const int number = errno;
    ec.clear();
    if (result == EAI_SYSTEM) {
        ec = system_failure(error::invalid_address, concat("cannot resolve ", host), number);
    } else if (result != 0) {
        ec =
            make_error(error::invalid_address, "cannot resolve ", host, ": ", gai_strerror(result));
    }
    const auto four = std::ranges::find(found, AF_INET, &ip_address::family);
    if (four != found.end()) {
        std::rotate(found.begin(), four, four + 1);
    }
    return found;
}

}  // namespace millrace::detail
