#include "protocol/device_loans.hpp"

#include <atomic>

#include "protocol/engine.hpp"

namespace millrace::detail {
namespace {

/// Allocations that one peer may have lent at a time.
constexpr std::size_t most_loans = 1 << 16;

std::atomic<std::uint64_t> next_key{1};

/// The driver, and not the peer, says how far a mapping reaches.
std::size_t mapped_size(device& gpu, const std::byte* base) noexcept {
    const memory_info all = gpu.classify(base);
    const std::size_t before = address_of(base) - all.base;
    return before < all.size ? all.size - before : 0;
}

}  // namespace

device_lender::device_lender(const settings& limits, device* gpu, fallback_log& fallbacks,
                             waker& wake)
    : limits_(limits), gpu_(gpu), fallbacks_(fallbacks), deaths_(wake) {}

export_pointer device_lender::export_of(const extent& part) {
    const declared_range* registered = part.declared;
    if (part.kind != memory_kind::device ||
        (registered == nullptr && limits_.ipc_cache_bytes == 0)) {
        return nullptr;
    }
    if (registered == nullptr) {
        return keep_recent(gpu_->classify(part.data));
    }
    // The registration owns the export, so that the two end together.
    if (!registered->exported && !registered->withdrawn) {
        registered->exported = make_export(gpu_->classify(part.data));
    }
    return registered->exported;
}

export_pointer device_lender::make_export(const memory_info& allocation) {
    std::weak_ptr<const device_export>& known = exports_[allocation.buffer_id];
    if (export_pointer found = known.lock()) {
        return found;
    }
    error_code ec;
    const ipc_handle handle = gpu_->export_ipc(allocation, ec);
    const segment range{pointer_to(allocation.base), allocation.size};
    error_code only_other_gpus_care;
    const std::byte* sample = gpu_->sample(allocation.ordinal);
    const export_pointer made = std::make_shared<device_export>(device_export{
        next_key++, range, handle, gpu_->identity(allocation.ordinal),
        sample != nullptr ? gpu_->export_ipc(gpu_->classify(sample), only_other_gpus_care)
                          : ipc_handle{}});
    export_pointer result = ec ? nullptr : deaths_.follow(made, made->key, most_loans);
    if (!result) {
        exports_.erase(allocation.buffer_id);
        fallbacks_.note("device memory goes through the host, as it cannot be exported",
                        ec ? ec.message() : "too many allocations are exported already");
        return nullptr;
    }
    known = result;
    return result;
}

export_pointer device_lender::keep_recent(const memory_info& allocation) {
    export_pointer found =
        allocation.size <= limits_.ipc_cache_bytes ? make_export(allocation) : nullptr;
    if (!found) {
        return nullptr;
    }
    if (const auto kept = std::find(recent_.rbegin(), recent_.rend(), found);
        kept != recent_.rend()) {
        recent_.splice(recent_.end(), recent_, std::prev(kept.base()));
        return found;
    }
    recent_.push_back(found);
    for (recent_bytes_ += allocation.size; recent_bytes_ > limits_.ipc_cache_bytes;
         recent_.pop_front()) {
        recent_bytes_ -= recent_.front()->range.size;
    }
    return found;
}

std::shared_future<void> device_lender::withdraw(const declared_range& registered) noexcept {
    registered.withdrawn = true;
    const export_pointer last = std::move(registered.exported);
    // `ipc_cache_bytes` may have kept it from before it was registered.
    if (recent_.remove(last) != 0) {
        recent_bytes_ -= last->range.size;
    }
    return last.use_count() == 1 ? last->unmapped : std::shared_future<void>();
}

std::vector<std::uint64_t> device_lender::take_dead() noexcept {
    std::vector<std::uint64_t> taken = deaths_.take();
    if (!taken.empty()) {
        std::erase_if(exports_, [](const auto& each) { return each.second.expired(); });
    }
    return taken;
}

// Each connection keeps to its own chunks while there are enough, so that their number depends on
// the peers and not on how their messages happen to overlap, and a peer maps few of them.
relay_chunk* device_lender::find_relay(int ordinal, const connection& user) {
    const auto idle = [&](auto suits) -> relay_chunk* {
        const auto found = std::ranges::find_if(relays_, [&](const relay_chunk& each) {
            return !each.busy && each.ordinal == ordinal && suits(each.user);
        });
        return found != relays_.end() ? &*found : nullptr;
    };
    for (const connection* last : {&user, static_cast<const connection*>(nullptr)}) {
        if (relay_chunk* found = idle([last](const connection* was) { return was == last; })) {
            return found;
        }
    }
    error_code ec;
    if (std::ranges::count(relays_, ordinal, &relay_chunk::ordinal) < std::ptrdiff_t{most_relays}) {
        auto memory = gpu_->allocate(ordinal, relay_size, ec);
        if (export_pointer exported =
                memory ? make_export(gpu_->classify(memory.get())) : nullptr) {
            return &relays_.emplace_back(
                relay_chunk{ordinal, std::move(memory), std::move(exported)});
        }
    }
    relay_chunk* anyones = idle([](const connection* /*was*/) { return true; });
    if (anyones == nullptr && ec) {
        fallbacks_.note("device memory goes through the host, as the GPU has no room for a relay",
                        ec.message());
    }
    return anyones;
}

std::shared_ptr<const relay_chunk> device_lender::take_relay(int ordinal, const connection& user,
                                                             std::size_t& held) {
    relay_chunk* chunk = find_relay(ordinal, user);
    if (chunk == nullptr) {
        return nullptr;
    }
    chunk->user = &user;
    chunk->busy = true;
    ++held;
    return {chunk, [&held](relay_chunk* returned) {
                returned->busy = false;
                --held;
            }};
}

void device_lender::forget(const connection& user) noexcept {
    for (relay_chunk& each : relays_) {
        each.user = each.user == &user ? nullptr : each.user;
    }
}

void device_lender::clear() noexcept {
    recent_.clear();
    recent_bytes_ = 0;
    relays_.clear();
    pairs.clear();
}

bool device_loans::lend(const device_export& memory) {
    if (lent_.contains(memory.key)) {
        return true;
    }
    constexpr std::size_t size = sizeof(wire::control) + 2 * sizeof(ipc_handle);
    std::byte* frame = peer_.reserve(size);
    if (frame == nullptr) {
        return false;
    }
    lent_.emplace(memory.key, lent_export{memory.in_use});
    const wire::control header{.kind = wire::type::lend, .offset = memory.key, .size = memory.gpu};
    wire::put(wire::put(wire::put(frame, header), memory.handle), memory.sample);
    peer_.commit(size);
    return true;
}

void device_loans::recall(std::uint64_t key) noexcept {
    if (const auto found = lent_.find(key); found != lent_.end()) {
        found->second.recalled = true;
        ++recalling_;
        peer_.post({.kind = wire::type::recall, .offset = key});
    }
}

void device_loans::on_frame(const wire::control& frame, frame_view rest) {
    if (frame.kind == wire::type::recall) {
        if ((frame.flags & wire::control::answer) != 0) {
            const auto returned = lent_.extract(frame.offset);
            recalling_ -= returned && returned.mapped().recalled ? 1 : 0;
        } else if (const auto ending = borrowed_.extract(frame.offset)) {
            ending.mapped()->recalled = true;
        }
        return;
    }
    auto made = std::make_unique<loan>();
    if (!peer_.traits().maps || !wire::take(rest, made->handle) ||
        !wire::take(rest, made->sample) || !rest.empty() || borrowed_.size() == most_loans ||
        borrowed_.contains(frame.offset)) {
        peer_.violation("its loan of device memory is malformed");
        return;
    }
    peer_gpu_ = made->gpu = frame.size;
    // The answer goes once the last copy out of it has ended, and it is unmapped.
    const auto give_back = [&peer = peer_, key = frame.offset](const loan* ended) {
        const bool recalled = ended->recalled;
        delete ended;
        if (recalled) {
            peer.post({.kind = wire::type::recall, .flags = wire::control::answer, .offset = key});
        }
    };
    borrowed_.emplace(frame.offset, std::shared_ptr<loan>(made.release(), give_back));
}

bool device_loans::may_share(int ordinal) const {
    return !peer_gpu_ || *peer_gpu_ == peer_.owner().gpu->identity(ordinal);
}

const device_loans::mapping* device_loans::borrow(
    std::uint64_t key, int ordinal, std::vector<std::shared_ptr<const void>>& holders) {
    const auto found = borrowed_.find(key);
    if (found == borrowed_.end()) {
        return nullptr;
    }
    loan& lent = *found->second;
    engine& owner = peer_.owner();
    error_code ec;
    const auto sample = [&]() -> std::shared_ptr<const std::byte> {
        const auto base = owner.gpu->import_ipc(ordinal, lent.sample, lent.gpu, ec);
        return base && mapped_size(*owner.gpu, base.get()) >= sample_size ? base : nullptr;
    };
    if (!lent.mappings.contains(ordinal) && lent.gpu != owner.gpu->identity(ordinal) &&
        !owner.lender.pairs.trusted(owner, ordinal, lent.gpu, sample)) {
        return nullptr;
    }
    const auto [entry, fresh] = lent.mappings.try_emplace(ordinal);
    mapping& mapped = entry->second;
    if (auto base = fresh ? owner.gpu->import_ipc(ordinal, lent.handle, lent.gpu, ec) : nullptr) {
        mapped.base = std::move(base);
        mapped.size = mapped_size(*owner.gpu, mapped.base.get());
    }
    if (!mapped.base) {
        owner.fallbacks.note("device memory goes through the host, as the peer's cannot be mapped",
                             ec.message());
        return nullptr;
    }
    if (holders.empty() || holders.back() != found->second) {
        holders.push_back(found->second);
    }
    return &mapped;
}

void device_loans::clear() noexcept {
    peer_.owner().lender.forget(peer_);
    lent_.clear();
    recalling_ = 0;
    borrowed_.clear();
}

}  // namespace millrace::detail
