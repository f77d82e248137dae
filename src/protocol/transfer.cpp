#include "protocol/transfer.hpp"

#include "protocol/engine.hpp"

namespace millrace::detail {

pin_set::~pin_set() {
    if (account_ != nullptr) {
        *account_ -= charged_;
    }
}

const pin* pin_set::covering(segment range) const noexcept {
    const auto found = std::find_if(pins_.rbegin(), pins_.rend(), [range](const pin& held) {
        const segment all = held.range();
        return wire::within(address_of(range.data) - address_of(all.data), range.size, all.size);
    });
    return found != pins_.rend() ? &*found : nullptr;
}

void pin_set::charge(std::size_t& account, std::size_t bytes) noexcept {
    account_ = &account;
    account += bytes;
    charged_ += bytes;
}

transfer::transfer(engine& in, operation& of) : engine_(in), operation_(of) {
    engine_.adopt(*this);
}

transfer::~transfer() {
    if (peer_ != nullptr) {
        peer_->release();
    }
}

void transfer::bind(connection& to) noexcept {
    peer_ = &to;
    to.retain();
}

void transfer::follow(std::optional<CUstream_st*> stream) {
    const buffer_list& buffer = operation_.buffer;
    const auto opened = [this] {
        ++gate_.open_jobs;
        ++busy_;
    };
    if (!stream) {
        buffer.for_each_copying_gpu([&](int ordinal) {
            if (engine_.gpu_work().await_plain_copies(ordinal, gate_)) {
                opened();
            }
        });
    } else if (engine_.gpu != nullptr && engine_.gpu->in_use()) {  // Else no stream has work.
        engine_.gpu_work().await_stream(
            *stream, buffer.on_host() ? std::nullopt : std::optional(buffer.ordinal()), gate_);
        opened();
    }
}

void transfer::end(const error_code& ec) noexcept {
    if (std::exchange(ended_, true)) {
        return;
    }
    operation_.done.error = ec;
    list_hook<in_line>::unlink();
    if (gated()) {
        engine_.gpu_work().abandon_stream(gate_);
    }
    on_ending();
    retire_if_idle();
}

void transfer::fail(const error_code& ec) noexcept {
    if (needs_link()) {
        peer_->fail(ec);
    } else {
        fail_alone(ec);
    }
}

void transfer::abandon() noexcept {
    if (ended_) {
        return;
    }
    if (needs_link()) {
        peer_->abort();
    } else {
        fail_alone(operation_aborted());
    }
}

void transfer::retire_if_idle() noexcept {
    if (ended_ && busy_ == 0) {
        engine_.retire(*this);
    }
}

void transfer::retire() noexcept {
    if (peer_ != nullptr) {
        peer_->touch();  // Others may be waiting for its staging chunks.
    }
    engine_.completions.complete(operation_.done);
    delete &operation_;
}

void transfer::gpu_step::on_device_done(const error_code& ec) {
    transfer& of = owner;
    --of.busy_;
    --open_jobs;
    if (of.ended_) {
        of.retire_if_idle();
        return;
    }
    if (of.peer_ != nullptr) {
        of.peer_->touch();
    }
    try {
        if (ec) {
            of.fail(ec);
        } else if (open_jobs == 0 && (!of.needs_link() || of.peer_->sound())) {
            on_finished();
        }
    } catch (const std::bad_alloc&) {
        of.fail(error::out_of_resources);
    }
}

void transfer::copy(gpu_step& step, copy_direction direction, std::size_t offset, std::byte* host,
                    std::size_t size, host_side side) {
    const bool inward = direction == copy_direction::to_device;
    std::vector<copy_range>& ranges = engine_.copy_scratch;
    ranges.clear();
    int ordinal = 0;
    const auto submit = [&] {
        if (ranges.empty()) {
            return;
        }
        copier& gpu = engine_.gpu_work();
        if (side == host_side::pinned) {
            gpu.copy(ordinal, direction, ranges, step);
        } else if (inward) {
            gpu.upload(ordinal, ranges, step);
        } else {
            gpu.download(ordinal, ranges, step);
        }
        ++step.open_jobs;
        ++busy_;
        ranges.clear();
    };
    operation_.buffer.for_each(offset, size, [&](const extent& part, std::size_t done) {
        const copy_range range = inward ? copy_range{part.data, host + done, part.size}
                                        : copy_range{host + done, part.data, part.size};
        if (on_host(part.kind)) {
            std::memcpy(range.to, range.from, range.size);
            return;
        }
        if (part.ordinal != ordinal) {
            submit();
            ordinal = part.ordinal;
        }
        ranges.push_back(range);
    });
    submit();
}

void transfer::queue_copy(gpu_step& step, int ordinal, copy_direction direction,
                          std::span<const copy_range> ranges) {
    engine_.gpu_work().copy(ordinal, direction, ranges, step);
    ++step.open_jobs;
    ++busy_;
}

transfer::pinning transfer::pin_next(pin_set& pins, extent& part, access rights,
                                     std::size_t& account) {
    if (request_ && !request_->answered) {
        return pinning::later;
    }
    if (pins.covering(part.range()) != nullptr) {
        return pinning::held;
    }
    const std::shared_ptr<registrar>& domain = peer_->traits().domain;
    const std::size_t largest = engine_.cache.largest_pin();
    const std::unique_ptr<pin_request> asked = std::move(request_);
    pin held;
    if (asked && asked->part.data == part.data && asked->part.size <= part.size) {
        part.size = asked->part.size;
        held = std::move(asked->result);
        if (!held) {
            return pinning::refused;
        }
        pins.charge(account, part.size);
    } else {
        held = engine_.cache.find(*domain, part.range(), rights, part.kind);
        if (!held && part.size > largest && largest != 0) {
            part.size = largest;
            held = engine_.cache.find(*domain, part.range(), rights, part.kind);
        }
    }
    if (held) {
        note_tier(held, part);
        pins.add(std::move(held));
        return pinning::held;
    }
    if (operation_.buffer.count() > 1 && part.size < smallest_extent_to_register &&
        part.declared == nullptr) {
        return pinning::refused;
    }
    // A piece that already holds pins goes ahead as it is, so that they are let go.
    if (pins.empty() && (account == 0 || account + part.size <= 2 * largest)) {
        request_ = std::make_unique<pin_request>(pin_request{domain, part, rights, false, {}});
        ++busy_;
        engine_.queue_registration(*this);
    }
    return pinning::later;
}

void transfer::note_tier(const pin& held, const extent& part) noexcept {
    const bool staging = part.block() != nullptr && !operation_.buffer.on_host();
    if (!staging) {
        tier& noted = operation_.done.result.path.tier;
        noted = std::max(noted, held.tier());
    }
}

void transfer::register_memory() noexcept {
    try {
        request_->result = engine_.cache.acquire(*request_->domain, request_->part.range(),
                                                 request_->rights, request_->part.kind);
    } catch (const std::bad_alloc&) {
        request_->result = {};  // The bytes are copied instead.
    }
}

void transfer::on_registered() noexcept {
    request_->answered = true;
    --busy_;
    if (ended_) {
        retire_if_idle();
    } else if (peer_->sound()) {
        peer_->touch();
        peer_->guarded([this] { resume(); });
    }
}

void transfer::pin_for_gpu(shared_block& block) {
    if (operation_.buffer.on_host()) {
        return;
    }
    if (const error_code ec = block.pin_for(*engine_.gpu, operation_.buffer.ordinal())) {
        engine_.fallbacks.note("the GPU copies through pageable memory, as it cannot pin ours",
                               ec.message());
    }
}

buffer_shape transfer::shape() const noexcept {
    const buffer_list& buffer = operation_.buffer;
    const shared_block* block = buffer.size() != 0 ? buffer.at(0, 1).block() : nullptr;
    const registrar* domain = peer_->traits().domain.get();
    const bool might_reach = !buffer.on_host() && domain != nullptr;
    if (might_reach && !engine_.limits.gpudirect) {
        engine_.fallbacks.note("device memory is staged, because MILLRACE_GPUDIRECT is off");
    }
    return {.size = buffer.size(),
            .extents = buffer.count(),
            .kind = buffer.kind(),
            .in_shared_block = block != nullptr && block->descriptor() >= 0,
            .nic_reaches = might_reach && engine_.limits.gpudirect &&
                           domain->may_reach_device(buffer.ordinal())};
}

}  // namespace millrace::detail
