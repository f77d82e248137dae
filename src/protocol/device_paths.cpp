#include "protocol/engine.hpp"
#include "protocol/inbound.hpp"
#include "protocol/local_loan.hpp"
#include "protocol/outbound.hpp"

// Both ends of `wire::reach::device`, where the receiver's GPU copies from the sender's.

namespace millrace::detail {

buffer_shape outbound::shape_to_lend() {
    buffer_shape data = shape();
    data.nic_reaches = data.nic_reaches && may_expose(data.kind);
    if (on_host(data.kind) || !peer_->traits().maps) {
        return data;
    }
    engine_.moves_device_memory = true;
    const extent first = send_.buffer.at(0, 1);
    if (peer_->traits().same_process) {
        data.lendable = gpu_copies_in_place(first.kind);
    } else {
        data.lendable = export_ != nullptr || export_of(first) != nullptr;
    }
    return data;
}

/// The result is good until the engine is released.
const device_export* outbound::export_of(const extent& part) {
    // A send that waits for its receive must not keep a registration's memory from being freed.
    if (const declared_range* registered = part.declared) {
        return registered->exported ? registered->exported.get()
                                    : engine_.lender.export_of(part).get();
    }
    if (!export_ || !export_->contains(part.range())) {
        export_ = engine_.lender.export_of(part);
    }
    return export_.get();
}

transfer::pinning outbound::locate_on_device(const extent& part, wire::place& where) {
    if (peer_->traits().same_process) {
        if (!gpu_copies_in_place(part.kind)) {
            return pinning::refused;
        }
        local_loan_ = local_loan_ != 0 ? local_loan_ : local_loan::open();
        where = {address_of(part.data), part.size, local_loan_};
        return pinning::held;
    }
    const device_export* memory = export_of(part);
    if (memory == nullptr || !memory->contains(part.range())) {
        return pinning::refused;
    }
    where = {address_of(part.data) - address_of(memory->range.data), part.size, memory->key};
    return peer_->loans.lend(*memory) ? pinning::held : pinning::later;
}

void outbound::end_local_loan() noexcept {
    if (local_loan_ != 0 && !local_loan::close(local_loan_, engine_.wake)) {
        ++busy_;
        engine_.await_waking(*this);
    }
}

void outbound::on_woken() noexcept {
    if (local_loan::close(local_loan_, engine_.wake)) {
        list_hook<in_line>::unlink();
        --busy_;
        retire_if_idle();
    }
}

bool outbound::relay(range& wanted) {
    if (peer_->loans.relays_held >= relay_depth) {
        return false;
    }
    const int ordinal = send_.buffer.ordinal();
    auto chunk = engine_.lender.take_relay(ordinal, *peer_, peer_->loans.relays_held);
    if (chunk == nullptr && peer_->loans.relays_held != 0) {
        return false;  // Its own comes back sooner than the host could take the bytes.
    }
    range covers = wanted;
    covers.size = std::min(wanted.size, relay_size);
    std::vector<copy_range>& ranges = engine_.copy_scratch;
    ranges.clear();
    bool suits = chunk != nullptr;
    send_.buffer.for_each(covers.offset, covers.size, [&](const extent& part, std::size_t done) {
        suits = suits && gpu_copies_in_place(part.kind) && part.ordinal == ordinal;
        ranges.push_back({suits ? chunk->memory.get() + done : nullptr, part.data, part.size});
    });
    if (!suits) {
        wanted.reach &= static_cast<std::uint8_t>(~wire::reach::device);
        return true;
    }
    piece& relayed = pieces_.emplace_back(*this, covers);
    relayed.relay = std::move(chunk);
    queue_copy(relayed, ordinal, copy_direction::on_device, ranges);
    wanted.offset += covers.size;
    wanted.size -= covers.size;
    return true;
}

bool outbound::offer_relayed(piece& relayed) {
    const device_export& memory = *relayed.relay->exported;
    const wire::place where{0, relayed.rest.size, memory.key};
    if (!peer_->loans.lend(memory) ||
        !send_offer({.flags = wire::control::staged | wire::control::receipt,
                     .reach = wire::reach::device,
                     .offset = relayed.rest.offset,
                     .size = relayed.rest.size},
                    {&where, 1})) {
        return false;
    }
    relayed.progress = piece::stage::offered;
    return true;
}

std::optional<int> inbound::copying_gpu() const {
    const buffer_list& room = receive_.buffer;
    if (!peer_->traits().maps || engine_.gpu == nullptr || room.kind() == memory_kind::managed) {
        return std::nullopt;
    }
    if (room.kind() != memory_kind::pageable) {
        return room.ordinal();
    }
    // A process that does not use CUDA is not given a context for the sake of a faster copy.
    return room.at(0, 1).block() != nullptr ? engine_.gpu->ordinal_in_use() : std::nullopt;
}

bool inbound::may_borrow(const buffer_shape& room) const {
    const std::optional<int> ordinal = copying_gpu();
    if (!ordinal) {
        return false;
    }
    const bool takes_turns = !peer_->traits().same_process && peer_->loans.may_share(*ordinal);
    return worth_borrowing(room, takes_turns, peer_->in.fetching_several());
}

/// Whether the GPU can write all of `part` without the CPU's help. `known` saves asking twice.
bool inbound::gpu_writes(const extent& part, int ordinal, memory_info& known) {
    if (!receive_.buffer.on_host()) {
        return gpu_copies_in_place(part.kind) && part.ordinal == ordinal;
    }
    if (shared_block* block = part.block()) {
        if (const error_code ec = block->pin_for(*engine_.gpu, ordinal)) {
            engine_.fallbacks.note("device memory is staged, as the GPU cannot pin its destination",
                                   ec.message());
        }
    }
    const auto holds = [&] {
        return wire::within(address_of(part.data) - known.base, part.size, known.size);
    };
    return holds() || (known = engine_.gpu->classify(part.data), holds());
}

/// The sender's bytes at `where`, which `job` keeps mapped; or null.
const std::byte* inbound::borrow(fetch& job, const wire::place& where, int ordinal) {
    if (peer_->traits().same_process) {
        if (job.loans.empty()) {
            job.loans.push_back(local_loan::read(where.key));
        }
        return job.loans.back() ? pointer_to(where.address) : nullptr;
    }
    const device_loans::mapping* mapped = peer_->loans.borrow(where.key, ordinal, job.loans);
    if (mapped == nullptr) {
        return nullptr;
    }
    if (!wire::within(where.address, where.size, mapped->size)) {
        peer_->violation("its offer lies outside the device memory that it lent");
        return nullptr;
    }
    return mapped->base.get() + where.address;
}

/// Whether the GPU may read this process's device memory at `from`. `known` saves asking twice.
bool inbound::reads_in_process(const std::byte* from, int ordinal, memory_info& known) {
    if (address_of(from) - known.base >= known.size) {
        known = engine_.gpu->classify(from);
    }
    const auto sample = [&] {
        return std::shared_ptr<const std::byte>(std::shared_ptr<void>(),
                                                engine_.gpu->sample(known.ordinal));
    };
    return known.ordinal == ordinal ||
           (!receive_.buffer.on_host() &&
            engine_.lender.pairs.trusted(engine_, ordinal, engine_.gpu->identity(known.ordinal),
                                         sample));
}

bool inbound::start_borrowed_copy(fetch& job, frame_view places) {
    const bool local = peer_->traits().same_process;
    std::optional<int> ordinal = copying_gpu();
    // Any GPU can write to the host, but only its own is sure to reach pool and VMM memory.
    frame_view list = places;
    if (wire::place first;
        ordinal && local && receive_.buffer.on_host() && wire::take(list, first)) {
        ordinal = engine_.gpu->classify(pointer_to(first.address)).ordinal;
    }
    std::vector<copy_range>& ranges = engine_.copy_scratch;
    ranges.clear();
    memory_info known;
    memory_info source;
    bool suits = ordinal.has_value();
    std::size_t offset = job.offer.offset;
    for (wire::place where; suits && wire::take(places, where); offset += where.size) {
        const std::byte* from = borrow(job, where, *ordinal);
        suits = from != nullptr && (!local || reads_in_process(from, *ordinal, source));
        receive_.buffer.for_each(offset, where.size, [&](const extent& part, std::size_t done) {
            suits = suits && gpu_writes(part, *ordinal, known);
            ranges.push_back({part.data, suits ? from + done : nullptr, part.size});
        });
    }
    if (suits) {
        const bool to_host = receive_.buffer.on_host();
        queue_copy(job, *ordinal, to_host ? copy_direction::to_host : copy_direction::on_device,
                   ranges);
    }
    return suits;
}

}  // namespace millrace::detail
