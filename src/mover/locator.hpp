#pragma once

#include "mover/ipc_exporter.hpp"
#include "mover/transfer.hpp"
#include "mover/window_set.hpp"

namespace millrace::detail {

/// Makes parts of a sender's buffer reachable where they lie, and says where that is for the peer.
class locator {
public:
    explicit locator(transfer& of) noexcept : of_(of) {}

    /// The transfer's shape, less what this peer may not be shown.
    buffer_shape shape();

    // Each fills in `where`.

    pinning in_block(const extent& part, wire::place& where);

    /// It shortens `part` to what one export holds.
    pinning on_device(extent& part, wire::place& where);

    /// The same as the last of those two, for the next part of one offer, if it lies in the same
    /// block or export. Otherwise false.
    bool near_last(const extent& part, wire::place& where) const noexcept {
        where = {address_of(part.data) - last_.address, part.size, last_.key};
        return wire::within(where.address, part.size, last_.size);
    }
    void begin_offer() noexcept { last_ = {}; }

    /// Gives `where` its key, and `windows` any that is bound for it.
    pinning for_nic(const pin& held, window_set& windows, bool for_long, wire::place& where);
    bool may_expose(memory_kind kind);

    /// Ends the access of a receiver in this process. False while it still reads; the waker is
    /// called when it has stopped.
    bool close_local_access() noexcept;

private:
    const device_export* export_of(const extent& part);
    void note_unexposed();

    transfer& of_;
    export_pointer export_;  ///< The last one used, unless a registration has it.
    wire::place last_;
    std::uint64_t local_key_ = 0;
};

}  // namespace millrace::detail
