#include "flow.hpp"

#include "failure.hpp"
#include "gpu.hpp"
#include "text.hpp"

namespace millrace::bench {
namespace {

void count(std::vector<path_count>& paths, const path& taken) {
    for (path_count& known : paths) {
        if (known.path == taken) {
            ++known.messages;
            return;
        }
    }
    paths.push_back({taken, 1});
}

}  // namespace

std::size_t bounce_extent(const trial& setting) {
    return setting.mode == mode::scatter ? setting.size : setting.depth * setting.piece;
}

flow::flow(const trial& setting, direction way, std::byte* buffer, std::byte* bounce,
           observations& seen)
    : setting_(setting),
      way_(way),
      slots_(setting, way),
      buffer_(buffer),
      bounce_(bounce),
      seen_(&seen) {
    if (scattered() && bounce != nullptr) {
        blocks_.emplace_back(bounce, setting.size);
    } else if (scattered()) {
        for (std::size_t slot = 0; slot < slots_.slots(); ++slot) {
            blocks_.emplace_back(buffer + slots_.offset(slot), slots_.length(slot));
        }
    }
}

std::span<const boost::asio::mutable_buffer> flow::open_blocks() const {
    if (bounce_ != nullptr && sends()) {
        copy_by_hand(lane(0));
    }
    return blocks_;
}

boost::asio::mutable_buffer flow::open_bounce(const lane& at) const {
    if (sends()) {
        copy_by_hand(at);
    }
    return {bounce_ + at.number * setting_.piece, slots_.length(at.slot)};
}

void flow::copy_by_hand(const lane& at) const {
    const std::size_t pieces = scattered() ? slots_.slots() : 1;
    for (std::size_t piece = 0; piece < pieces; ++piece) {
        std::byte* const device = buffer_ + slots_.offset(at.slot + piece);
        std::byte* const pinned = bounce_ + (at.number + piece) * setting_.piece;
        gpu::start_copy(sends() ? pinned : device, sends() ? device : pinned,
                        slots_.length(at.slot + piece));
    }
    gpu::finish_copies();
}

void flow::aim_at(const remote_region& other) {
    target_ = {other, layout(setting_, sends() ? direction::incoming : direction::outgoing)};
}

remote_region flow::theirs(const lane& at) const {
    const auto& [region, slots] = target_.value();
    return region.slice(slots.offset(at.message % slots.slots()), setting_.piece);
}

block_list<remote_region> flow::their_blocks() const {
    return blocks(target_.value().region, setting_.piece, target_.value().slots.order());
}

block_list<boost::asio::mutable_buffer> flow::our_blocks() const {
    return blocks(boost::asio::buffer(buffer_, slots_.extent()), setting_.piece, slots_.order());
}

void flow::note_post(clock::duration took) {
    seen_->post_us.push_back(seconds(took).count() * 1e6);
}

void flow::close(lane& at, const status& done) {
    if (!sends()) {
        const std::size_t expected = scattered() ? setting_.size : slots_.length(at.slot);
        if (done.size != expected) {
            throw wrong_payload(concat("message ", at.message, " arrived with ", done.size,
                                       " bytes, not ", expected));
        }
        if (bounce_ != nullptr) {
            copy_by_hand(at);
        }
    }
    count(seen_->paths, done.path);
    at.message += setting_.depth;
    at.slot += setting_.depth;
    if (at.slot >= slots_.slots()) {
        at.slot -= slots_.slots();
    }
}

}  // namespace millrace::bench
