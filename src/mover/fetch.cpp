#include "mover/fetch.hpp"

#include "mover/inbound.hpp"
#include "mover/lane.hpp"
#include "mover/local_access.hpp"
#include "mover/mover.hpp"

namespace millrace::detail {
namespace {

/// Each is asked for by itself. With more, the whole offer is.
constexpr std::size_t most_gaps = 64;

/// Whether `places` is a list that adds up to the offer's size and, in a block, stays inside it.
bool well_formed(const wire::control& offer, frame_view places, const shared_block* block) {
    std::uint64_t total = 0;
    for (wire::place where; wire::take(places, where); total += where.size) {
        const std::uint64_t bound = block != nullptr ? block->size() : ~std::uint64_t{0};
        if (where.size == 0 || !wire::within(total, where.size, offer.size) ||
            !wire::within(where.address, where.size, bound)) {
            return false;
        }
    }
    return places.empty() && total == offer.size;
}

wire::place first_of(frame_view places) noexcept {
    wire::place first;
    wire::take(places, first);
    return first;
}

}  // namespace

fetch::fetch(inbound& of, const wire::control& offer, target into) noexcept
    : gpu_step(of), of_(of), offer_(offer), into_(into) {}

void fetch::start(frame_view places, std::uint8_t accepted) {
    const bool mapped = offer_.reach == wire::reach::mapping;
    block_ = mapped ? of_.over().carrier().mapped(first_of(places).key) : nullptr;
    if ((!mapped && offer_.reach != wire::reach::device && offer_.reach != wire::reach::read) ||
        !well_formed(offer_, places, block_.get())) {
        of_.over().owner().violation("its offer is malformed");
    } else if ((offer_.reach & accepted) == 0 || (mapped && !block_)) {
        of_.on_fetched(*this, false);  // It may have crossed with this side giving that way up.
    } else {
        begin(places);
    }
}

void fetch::begin(frame_view places) {
    bool begun = false;
    if (offer_.reach == wire::reach::device) {
        begun = copy_from_device(places);
    } else {
        begun = block_ && !of_.buffer().on_host() ? copy_from_block(places) : read(places);
    }
    if (begun) {
        return;
    }
    if (preparation_) {
        of_.off_engine(std::exchange(preparation_, {}),
                       [this, kept = std::vector(places.begin(), places.end())] { begin(kept); });
    } else {
        of_.on_fetched(*this, false);
    }
}

bool fetch::read(frame_view places) {
    std::vector<read_range>& ranges = of_.in().scratch().reads;
    ranges.clear();
    std::size_t offset = offer_.offset;
    for (wire::place where; wire::take(places, where); offset += where.size) {
        const auto add = [&](const extent& part, std::size_t done) {
            if (!on_host(part.kind) && part.size <= largest_cpu_delivered_read) {
                gaps_.push_back({offset + done, part.size});
                return;
            }
            const pin* held = into_.pins.covering(part.range());
            ranges.push_back({part.data, where.address + done, part.size,
                              held != nullptr ? held->keys().local : 0,
                              static_cast<std::uint32_t>(where.key)});
            wrote_device_ = wrote_device_ || !on_host(part.kind);
        };
        if (into_.staged != nullptr) {
            add({.data = into_.staged + (offset - offer_.offset), .size = where.size}, 0);
        } else {
            of_.buffer().for_each(offset, where.size, add);
        }
    }
    const bool worth_it = !ranges.empty() && gaps_.size() <= most_gaps;
    if (worth_it) {
        of_.over().read(ranges, block_, *this);
    }
    return worth_it;
}

bool fetch::copy_from_block(frame_view places) {
    preparation_ = of_.pinner_of(block_, of_.buffer().ordinal());
    if (preparation_) {
        return false;
    }
    std::size_t offset = offer_.offset;
    for (wire::place where; wire::take(places, where); offset += where.size) {
        copy_in(offset, block_->data() + where.address, where.size, host_side::pinned);
    }
    if (!running()) {
        on_finished();
    }
    return true;
}

std::optional<int> fetch::copying_gpu(const transfer& into) {
    const buffer_list& room = into.buffer();
    device* const gpu = into.in().gpu();
    if (!into.over().traits().maps || gpu == nullptr || room.kind() == memory_kind::managed) {
        return std::nullopt;
    }
    if (room.kind() != memory_kind::pageable) {
        return room.ordinal();
    }
    // A process that does not use CUDA is not given a context for the sake of a faster copy.
    return room.at(0, 1).block() != nullptr ? gpu->ordinal_in_use() : std::nullopt;
}

bool fetch::copy_from_device(frame_view places) {
    const bool to_host = of_.buffer().on_host();
    std::optional<int> ordinal = copying_gpu(of_);
    if (!ordinal) {
        return false;
    }
    // Any GPU can write to the host, but only its own is sure to reach pool and VMM memory.
    if (to_host && of_.over().traits().same_process) {
        ordinal = of_.in().gpu()->classify(pointer_to(first_of(places).address)).ordinal;
    }
    std::vector<copy_range>& ranges = of_.in().scratch().copies;
    ranges.clear();
    memory_info known_source;
    memory_info known_target;
    bool suits = true;
    std::size_t offset = offer_.offset;
    for (wire::place where; suits && wire::take(places, where); offset += where.size) {
        const std::byte* from = source_of(where, *ordinal, known_source);
        suits = from != nullptr;
        of_.buffer().for_each(offset, where.size, [&](const extent& part, std::size_t done) {
            suits = suits && gpu_writes(part, *ordinal, known_target);
            ranges.push_back({part.data, suits ? from + done : nullptr, part.size});
        });
    }
    if (suits) {
        copy(*ordinal, to_host ? copy_direction::to_host : copy_direction::on_device, ranges);
    }
    return suits;
}

/// The sender's bytes at `where`, if that GPU may read them now. `known` saves asking twice.
const std::byte* fetch::source_of(const wire::place& where, int ordinal, memory_info& known) {
    if (!of_.over().traits().same_process) {
        if (mapped_.data == nullptr || mapped_key_ != where.key) {
            auto [mapped, map] = of_.over().ipc().find(where.key, ordinal, keepers_);
            preparation_ = std::move(map);
            mapped_ = mapped;
            mapped_key_ = where.key;
        }
        if (mapped_.data != nullptr && !wire::within(where.address, where.size, mapped_.size)) {
            of_.over().owner().violation(
                "its offer lies outside the device memory that it exported");
            return nullptr;
        }
        return mapped_.data != nullptr ? mapped_.data + where.address : nullptr;
    }
    if (keepers_.empty()) {
        keepers_.push_back(local_access::read(where.key));
    }
    if (!keepers_.back()) {
        return nullptr;
    }
    device& gpu = *of_.in().gpu();
    const std::byte* const from = pointer_to(where.address);
    if (where.address - known.base >= known.size) {
        known = gpu.classify(from);
    }
    const auto sample = [&] {
        return std::shared_ptr<const std::byte>(std::shared_ptr<void>(), gpu.sample(known.ordinal));
    };
    const bool readable =
        known.ordinal == ordinal ||
        (!of_.buffer().on_host() &&
         of_.in().pairs().trusted(of_.in(), ordinal, gpu.identity(known.ordinal), sample));
    return readable ? from : nullptr;
}

/// Whether the GPU can write all of `part` without the CPU's help. `known` saves asking twice.
bool fetch::gpu_writes(const extent& part, int ordinal, memory_info& known) {
    if (!of_.buffer().on_host()) {
        return gpu_copies_in_place(part.kind) && part.ordinal == ordinal;
    }
    preparation_ = part.block() != nullptr ? of_.pinner_of(part.declared->block, ordinal) : nullptr;
    const auto holds = [&] {
        return wire::within(address_of(part.data) - known.base, part.size, known.size);
    };
    return !preparation_ && (holds() || (known = of_.in().gpu()->classify(part.data), holds()));
}

void fetch::on_finished() {
    // A sender that gave up may have overwritten the bytes while the GPU was reading them.
    if (of_.over().carrier().peer_gave_up()) {
        of_.over().owner().fail(error::peer_lost);
    } else {
        of_.on_fetched(*this, true);
    }
}

void fetch::on_read_done(bool arrived) {
    of_.over().owner().on_heard();
    if (of_.over().usable()) {
        of_.on_fetched(*this, arrived);
    }
}

}  // namespace millrace::detail
