#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <millrace/error.hpp>
#include <millrace/status.hpp>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "protocol/greeting.hpp"

/// The handshake's messages and their bytes, which docs/addresses.md lays out.
namespace millrace::detail::handshake {

inline constexpr std::size_t header_size = 8;
inline constexpr std::size_t max_message = 1024;  ///< It fits one frame of any link.

using bytes = std::vector<std::byte>;
using bytes_view = std::span<const std::byte>;

/// Random bytes, or a signature.
using token = std::array<unsigned char, 32>;

/// Why a connection passed over a faster transport.
enum class fallback_reason : std::uint8_t {
    none,
    other_host,
    other_user,
    listener_lacks,
    connector_lacks,
    failed,
    too_slow
};

struct hello {
    bool keyed = false;
    token random{};
};

/// The listener's answer to `hello`.
struct challenge {
    bool keyed = false;
    token random{};
};

struct proof {
    token signature{};
};

/// One way to a second connection.
struct route {
    bool open = false;
    std::string text;  ///< Where to connect if it is open, and otherwise why not.
};

struct offer {
    greeting sender;
    token nonce{};
    transport forced = transport::automatic;
    route shm;
    route rdma;
};

/// Opens a second connection, in both directions.
struct ticket {
    token signature{};
};

struct choice {
    greeting sender;
    transport taken = transport::tcp;
    fallback_reason without_shm = fallback_reason::none;
    fallback_reason without_rdma = fallback_reason::none;
};

struct acceptance {};

struct refusal {
    enum class kind : std::uint8_t { wrong_key, busy, unusable_choice };

    kind why = kind::wrong_key;
    std::string cause;
};

/// A message's place in this list is its type on the wire.
using message = std::variant<hello, challenge, proof, offer, ticket, choice, acceptance, refusal>;

bytes encode(message content);

/// Empty, with `error::version_mismatch` or `error::protocol_violation`, unless `input` is exactly
/// one message.
std::optional<message> decode(bytes_view input, error_code& ec);

/// How many more bytes a stream can give without going past the message that starts with `start`.
/// Zero once it is whole, or is sure not to decode.
std::size_t bytes_missing(bytes_view start) noexcept;

}  // namespace millrace::detail::handshake
