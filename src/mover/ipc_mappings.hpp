#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "mover/ipc_exporter.hpp"

namespace millrace::detail {

class mover;

/// What the two sides of one lane have told each other about their exports.
class ipc_mappings {
public:
    ipc_mappings(lane& of, mover& in) noexcept : lane_(of), mover_(in) {}

    /// Tells the peer how to map it, the first time.
    pinning announce(const device_export& memory);

    /// Has the peer unmap it.
    void withdraw(std::uint64_t key) noexcept;
    [[nodiscard]] bool withdrawing() const noexcept { return withdrawing_ != 0; }

    /// `ipc_open`, `ipc_close` or the answer to one, from the peer.
    void on_frame(const wire::control& frame, frame_view rest);

    /// What `find` comes to. With neither part, the bytes must take another way.
    struct lookup {
        segment mapped;
        std::function<void()> map;  ///< To be called with the engine free, before asking again.
    };

    /// The peer's export as this GPU sees it, for as long as what this adds to `keepers` lives.
    lookup find(std::uint64_t key, int ordinal, std::vector<std::shared_ptr<const void>>& keepers);

    /// False, nearly always, once mapping has failed time after time: as across MIG instances.
    bool worth_trying() noexcept { return failures_ < 8 || ++failures_ % 1024 == 0; }

    /// False if the peer's latest export was on another GPU than this one.
    [[nodiscard]] bool may_share(int ordinal) const;

    /// Nothing more will be fetched. Returns whether all is unmapped by now, so that the peer may
    /// be told, and free its memory.
    bool close_all() noexcept;

    /// The link has been shut. Copies in flight keep their mappings.
    void clear() noexcept;

private:
    class peer_export;

    struct announced_export {
        std::shared_ptr<void> in_use;
        bool withdrawn = false;
    };

    bool trusts(const peer_export& memory, int ordinal);

    lane& lane_;
    mover& mover_;
    std::map<std::uint64_t, announced_export> own_;  ///< Until an `ipc_close` is answered.
    std::size_t withdrawing_ = 0;
    std::map<std::uint64_t, std::shared_ptr<peer_export>> peers_;
    std::size_t unreleased_ = 0;  ///< The peer's, those included that are being unmapped.
    std::size_t failures_ = 0;    ///< In a row, and then the transfers that did not try.
    std::optional<std::uint64_t> peer_gpu_;
};

}  // namespace millrace::detail
