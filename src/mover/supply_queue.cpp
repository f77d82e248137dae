#include "mover/supply_queue.hpp"

#include "mover/lane.hpp"
#include "mover/outbound.hpp"

namespace millrace::detail {
namespace {

constexpr std::size_t largest_urgent = 64 * kib;

}  // namespace

void supply_queue::line_up(transfer& supplier, std::size_t size) noexcept {
    lines_[size <= largest_urgent ? 0 : 1].push_back(supplier);
}

bool supply_queue::pump() {
    const std::uint64_t frames_before = lane_.frames_sent();
    const std::size_t chunks_before = chunks_.total();
    std::size_t budget = bytes_per_turn;
    for (auto& line : lines_) {
        // Those behind a blocked one still hand on what they have staged, or it could never go.
        std::size_t patience = staging_depth + 1;
        for (transfer& each : line) {
            const outbound::outcome turn = static_cast<outbound&>(each).advance(budget);
            if (turn == outbound::outcome::finished) {
                intrusive_list<transfer, in_line>::remove(each);
            } else if (turn == outbound::outcome::blocked && --patience == 0) {
                break;
            }
            if (!lane_.usable()) {
                return true;
            }
        }
    }
    return lane_.frames_sent() != frames_before || chunks_.total() != chunks_before;
}

bool supply_queue::stream(outbound& supplier, const wire::control& header, segments payload) {
    if (streaming_ != nullptr || !lane_.send_stream(header, payload)) {
        return false;
    }
    streaming_ = &supplier;
    return true;
}

void supply_queue::on_stream_sent() noexcept {
    if (streaming_ != nullptr) {
        std::exchange(streaming_, nullptr)->on_stream_ended();
    }
}

void supply_queue::revoke(window_set& windows) noexcept {
    lapsing_.push_back(windows);
    if (lane_.usable()) {  // Otherwise shutting the link will end them.
        lane_.owner().touch();
        lane_.carrier().revoke(windows.windows);
    }
}

void supply_queue::on_revoked() noexcept {
    window_set& oldest = lapsing_.pop_front();
    oldest.owner.on_revoked(oldest);
}

void supply_queue::on_shut() noexcept {
    on_stream_sent();
    while (revoking()) {
        on_revoked();
    }
}

}  // namespace millrace::detail
