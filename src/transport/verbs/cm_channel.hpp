#pragma once

#include <array>
#include <millrace/error.hpp>
#include <optional>
#include <span>
#include <string>

#include "base/unforked_fd.hpp"
#include "transport/verbs/handles.hpp"

namespace millrace::detail {

/// A copy of an event that has been acknowledged, so its id can be destroyed or migrated.
struct cm_event {
    rdma_cm_event_type type{};
    int status = 0;
    rdma_cm_id* id = nullptr;  ///< For a connection request a new one, which the reader owns.
    std::array<std::byte, 256> private_data{};  ///< Padded with zeros.

    /// The event and its status, in words.
    [[nodiscard]] std::string describe() const;
};

/// A non-blocking rdma_cm event channel. Its ids go before it does. A forked child does not hold
/// it, and so neither the ports nor the connections of those ids.
class cm_channel {
public:
    cm_channel() = default;
    cm_channel(const cm_channel&) = delete;
    cm_channel& operator=(const cm_channel&) = delete;
    ~cm_channel();

    error_code open();

    [[nodiscard]] int descriptor() const noexcept { return channel_->fd; }

    unique_cm_id make_id(error_code& ec);

    /// Moves an id here, with its unread events.
    error_code adopt(rdma_cm_id& id);

    std::optional<cm_event> next() noexcept;

private:
    rdma_event_channel* channel_ = nullptr;
    unforked_fd descriptor_;
};

}  // namespace millrace::detail
