#include "layout.hpp"

#include <iomanip>
#include <numeric>
#include <random>

#include "failure.hpp"
#include "text.hpp"

namespace millrace::bench {
namespace {

std::size_t count_slots(const trial& setting, direction way) {
    if (single_pass(setting.mode)) {
        return setting.pieces();
    }
    return setting.depth + (way == direction::outgoing ? 1 : 0);
}

std::string hex(std::byte value) {
    return concat("0x", std::hex, std::setfill('0'), std::setw(2), std::to_integer<int>(value));
}

}  // namespace

std::size_t layout::extent(const trial& setting, direction way) {
    return single_pass(setting.mode) ? setting.size : count_slots(setting, way) * setting.piece;
}

layout::layout(const trial& setting, direction way)
    : setting_(setting), slots_(count_slots(setting, way)), extent_(extent(setting, way)) {
    if (setting.mode == mode::scatter) {
        // Each side has an order of its own, the same in every run.
        shuffled_.resize(slots_);
        std::iota(shuffled_.begin(), shuffled_.end(), 0U);
        std::ranges::shuffle(shuffled_, std::mt19937_64(static_cast<std::uint64_t>(way)));
    }
}

void layout::fill(std::span<std::byte> buffer, const pattern& payload) const {
    for (std::size_t slot = 0; slot < slots_; ++slot) {
        payload.fill(buffer.subspan(offset(slot), length(slot)), slot * setting_.piece);
    }
}

void layout::check(std::span<const std::byte> buffer, const pattern& payload,
                   std::size_t messages) const {
    const bool blocks = setting_.mode == mode::scatter;
    const std::size_t pieces = blocks ? slots_ : messages;
    const std::size_t source_slots = count_slots(setting_, direction::outgoing);
    for (std::size_t piece = pieces - std::min(pieces, slots_); piece < pieces; ++piece) {
        const std::size_t slot = piece % slots_;
        const std::size_t position = piece % source_slots * setting_.piece;
        const auto arrived = buffer.subspan(offset(slot), length(slot));
        if (const auto wrong = payload.first_difference(arrived, position)) {
            throw wrong_payload(concat("wrong byte at offset ", offset(slot) + *wrong,
                                       " of the receive buffer (byte ", *wrong, " of ",
                                       blocks ? "block " : "message ", piece, ", ",
                                       format_size(arrived.size()), "): got ", hex(arrived[*wrong]),
                                       ", expected ", hex(payload.at(position + *wrong))));
        }
    }
}

}  // namespace millrace::bench
