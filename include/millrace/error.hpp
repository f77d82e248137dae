#pragma once

#include <boost/system/error_code.hpp>
#include <millrace/detail/export.hpp>
#include <type_traits>

namespace millrace {

using boost::system::error_code;

/// What can go wrong, besides Asio's `operation_aborted` and `timed_out`.
///
/// Test with `ec == error::peer_lost`. A code may also carry the particulars of one failure, which
/// `message()` gives and that comparison ignores. So `value()` says little, and two codes are of
/// one kind if their `default_error_condition()`s are equal.
enum class error {
    truncated = 1,        ///< The message was longer than the receive buffer, which is full.
    peer_closed,          ///< The peer closed the connection gracefully.
    peer_lost,            ///< The peer died, aborted, or was silent for the peer timeout.
    closed,               ///< This side had already closed the endpoint, listener or context.
    invalid_argument,     ///< An empty handle, a null buffer, a rank out of range or the like.
    invalid_address,      ///< The text is not an address, or the name does not resolve.
    invalid_setting,      ///< A field of `options` or a `MILLRACE_*` variable has a bad value.
    connection_failed,    ///< Nobody listens there, or the handshake did not finish.
    listen_failed,        ///< The address is in use or does not belong to this host.
    no_transport,         ///< The transport that was asked for cannot serve this connection.
    version_mismatch,     ///< The peer speaks another version of the wire format.
    wrong_key,            ///< The two sides do not hold the same key.
    protocol_violation,   ///< The peer sent something malformed.
    cannot_pin,           ///< Memory could not be registered.
    out_of_resources,     ///< Memory, descriptors or threads ran out.
    device_failure,       ///< The GPU driver reported an error.
    startup_failed,       ///< The ranks of a job could not find each other.
    communicator_broken,  ///< A collective of this communicator has failed, on some rank.
    transfer_aborted,     ///< The other side aborted this transfer. The connection goes on.
    access_denied,        ///< No live grant to this endpoint allows that. The connection goes on.
};

/// The category of every `error`.
MILLRACE_API const boost::system::error_category& error_category() noexcept;

MILLRACE_API error_code make_error_code(error kind) noexcept;

/// Whether `code` is a failure of this kind, whatever its particulars.
MILLRACE_API bool operator==(const error_code& code, error kind) noexcept;

}  // namespace millrace

/// @cond
template <>
struct boost::system::is_error_code_enum<millrace::error> : std::true_type {};
/// @endcond
