#pragma once

#include <cstddef>
#include <cstdint>
#include <millrace/detail/export.hpp>
#include <string>
#include <string_view>

namespace millrace {

/// Names an endpoint. No two in a process ever share one, and `endpoint_id{}` names none.
enum class endpoint_id : std::uint64_t {};

/// The link under a connection.
enum class transport : std::uint8_t {
    automatic,  ///< As a setting: the best that connects. In a `path`: nothing was sent.
    shm,
    rdma,
    tcp,
    self,  ///< From a rank to itself.
};

/// How a message's bytes travelled.
enum class protocol : std::uint8_t {
    none,
    eager,        ///< Copied into the link together with the tag.
    rendezvous,   ///< Moved from buffer to buffer after the match.
    mapped,       ///< Copied by the receiver out of memory from `context::allocate`.
    staged,       ///< Moved in chunks through the library's own buffers.
    device_copy,  ///< Copied by the GPU straight from the sender's device memory.
    one_sided,    ///< Read or written by the NICs, with no part for the owner's process.
};

/// How this side's buffer was registered with the NIC.
enum class tier : std::uint8_t {
    none,           ///< It was not: the path needs no registration, or copied instead.
    registered,     ///< By `context::register_memory` or `context::allocate`.
    cached,         ///< By the registration cache.
    per_operation,  ///< For this operation alone.
};

/// The way that one message took.
struct path {
    millrace::transport transport{};
    millrace::protocol protocol{};
    millrace::tier tier{};

    friend bool operator==(const path&, const path&) = default;
};

/// The result of a send, a receive, a peek, a read or a write.
struct status {
    std::uint64_t tag = 0;
    std::size_t size = 0;  ///< As sent, even when the receive buffer was shorter.
    endpoint_id source{};  ///< The endpoint that carried the message.
    int rank = -1;         ///< The sender's rank; -1 outside a communicator.
    millrace::path path{};
};

/// Its number.
MILLRACE_API std::string to_string(endpoint_id value);

MILLRACE_API std::string_view to_string(transport value) noexcept;
MILLRACE_API std::string_view to_string(protocol value) noexcept;
MILLRACE_API std::string_view to_string(tier value) noexcept;

/// For example `shm/eager` or `rdma/rendezvous/cached`.
MILLRACE_API std::string to_string(const path& value);

}  // namespace millrace
