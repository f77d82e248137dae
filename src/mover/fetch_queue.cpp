#include "mover/fetch_queue.hpp"

#include "mover/inbound.hpp"
#include "mover/lane.hpp"

namespace millrace::detail {

inbound* fetch_queue::find(std::uint32_t id) const noexcept {
    const auto found = by_id_.find(id);
    return found != by_id_.end() ? found->second : nullptr;
}

void fetch_queue::line_up(transfer& fetcher) noexcept {
    line_.push_back(fetcher);
}

bool fetch_queue::pump() {
    const std::uint64_t before = lane_.frames_sent();
    // One that waits for its registration may hold the chunk that the first in line needs.
    std::size_t patience = staging_depth + 1;
    for (transfer& each : line_) {
        if (static_cast<inbound&>(each).advance()) {
            intrusive_list<transfer, in_line>::remove(each);
        } else if (--patience == 0) {
            break;
        }
        if (!lane_.usable()) {
            return true;
        }
    }
    return lane_.frames_sent() != before;
}

void fetch_queue::on_piece(const wire::control& frame, frame_view rest) {
    inbound* const fetcher = find(frame.id);
    if (fetcher == nullptr) {
        lane_.owner().violation("it sent part of a message that nothing is receiving");
    } else if (frame.kind == wire::type::offer) {
        fetcher->on_offer(frame, rest);
    } else if (frame.kind == wire::type::data && rest.size() == frame.size) {
        fetcher->on_data(frame, rest);
    } else if (frame.kind == wire::type::stream && lane_.traits().streams) {
        streaming_ = fetcher;
        fetcher->on_stream(frame);
    } else {
        lane_.owner().violation("part of its message is malformed");
    }
}

void fetch_queue::on_stream_received() {
    std::exchange(streaming_, nullptr)->on_stream_received();
}

void fetch_queue::end_all(const error_code& why) noexcept {
    while (!by_id_.empty()) {
        by_id_.begin()->second->end(why);
    }
}

}  // namespace millrace::detail
