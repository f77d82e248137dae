#pragma once

#include <algorithm>
#include <array>

#include "mover/ipc_exporter.hpp"
#include "mover/path_choice.hpp"

namespace millrace::detail {

/// The relays of one lane. Pieces are laid in one after another, and a relay is free again once all
/// of its pieces are gone.
class relay_ring {
public:
    /// It is the piece's for as long as `relay` is kept.
    struct room {
        std::shared_ptr<const relay_chunk> relay;
        std::size_t offset = 0;
        std::size_t size = 0;
    };

    /// Up to `size` bytes, or none.
    room take(ipc_exporter& from, int ordinal, const lane& user, std::size_t size) {
        std::shared_ptr<const relay_chunk> relay = held_[newest_].lock();
        if (!relay || relay->ordinal != ordinal || relay_size - filled_ < std::min(size, mib)) {
            auto* const free = std::ranges::find_if(held_, is_free);
            relay = free != held_.end() ? from.take_relay(ordinal, user) : nullptr;
            if (!relay) {
                return {};
            }
            *free = relay;
            newest_ = static_cast<std::uint32_t>(free - held_.begin());
            filled_ = 0;
        }
        room taken{std::move(relay), filled_, std::min(size, relay_size - filled_)};
        filled_ += static_cast<std::uint32_t>(round_up(taken.size, 256));
        return taken;
    }

    [[nodiscard]] bool empty() const noexcept { return std::ranges::all_of(held_, is_free); }

private:
    static bool is_free(const std::weak_ptr<const relay_chunk>& place) noexcept {
        return place.expired();
    }

    std::array<std::weak_ptr<const relay_chunk>, relay_depth> held_;
    std::uint32_t newest_ = 0;
    std::uint32_t filled_ = 0;
};

}  // namespace millrace::detail
