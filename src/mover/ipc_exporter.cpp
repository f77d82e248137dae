#include "mover/ipc_exporter.hpp"

#include <atomic>

#include "mover/path_choice.hpp"

namespace millrace::detail {
namespace {

std::atomic<std::uint64_t> next_key{1};

}  // namespace

ipc_exporter::ipc_exporter(const settings& limits, device* gpu, fallback_log& fallbacks,
                           waker& wake)
    : limits_(limits), gpu_(gpu), fallbacks_(fallbacks), deaths_(wake) {}

const device_export* ipc_exporter::export_registered(const extent& part) {
    const declared_range& registered = *part.declared;
    if (const auto found = registered.exports.upper_bound(address_of(part.data));
        found != registered.exports.end() && found->second->contains({part.data, 1})) {
        return found->second.get();
    }
    if (!registered.lends || !gpu_copies_in_place(part.kind)) {
        return nullptr;
    }
    export_pointer made;
    if (error_code ec; part.kind == memory_kind::device) {
        made = make_export(gpu_->classify(part.data));
    } else {
        segment_export memory = gpu_->export_segment(part.ordinal, part.data, ec);
        made = publish(part.ordinal, std::move(memory), ec);
    }
    registered.lends = made && made->contains({part.data, 1});
    if (!registered.lends) {
        return nullptr;
    }
    return (registered.exports[address_of(made->range.data) + made->range.size] = made).get();
}

export_pointer ipc_exporter::export_unregistered(const extent& part) {
    return part.kind == memory_kind::device && limits_.ipc_cache_bytes != 0
               ? keep_recent(gpu_->classify(part.data))
               : nullptr;
}

export_pointer ipc_exporter::make_export(const memory_info& allocation) {
    std::weak_ptr<const device_export>& known = exports_[allocation.buffer_id];
    export_pointer result = known.lock();
    if (!result) {
        error_code ec;
        const ipc_handle handle = gpu_->export_ipc(allocation, ec);
        known = result = publish(allocation.ordinal,
                                 {{pointer_to(allocation.base), allocation.size}, handle, {}}, ec);
    }
    if (!result) {
        exports_.erase(allocation.buffer_id);
    }
    return result;
}

export_pointer ipc_exporter::publish(int ordinal, segment_export memory,
                                     const error_code& problem) {
    export_pointer result;
    if (!problem) {
        error_code only_other_gpus_care;
        const std::byte* sample = gpu_->sample(ordinal);
        const export_pointer made = std::make_shared<device_export>(device_export{
            next_key++, memory.range, memory.handle, std::move(memory.descriptor),
            gpu_->identity(ordinal),
            sample != nullptr ? gpu_->export_ipc(gpu_->classify(sample), only_other_gpus_care)
                              : ipc_handle{}});
        result = deaths_.follow(made, made->key, most_exports);
    }
    if (!result) {
        fallbacks_.note("device memory is staged, as it cannot be exported",
                        problem ? problem.message() : "too many allocations are exported already");
    }
    return result;
}

export_pointer ipc_exporter::keep_recent(const memory_info& allocation) {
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

std::vector<std::shared_future<void>> ipc_exporter::withdraw(const declared_range& registered) {
    registered.lends = false;
    std::vector<std::shared_future<void>> unmapped;
    unmapped.reserve(registered.exports.size());
    for (const auto& [end, last] : std::exchange(registered.exports, {})) {
        // `ipc_cache_bytes` may have kept it from before it was registered.
        if (recent_.remove(last) != 0) {
            recent_bytes_ -= last->range.size;
        }
        if (last.use_count() == 1) {
            unmapped.push_back(last->unmapped);
        }
    }
    return unmapped;
}

std::vector<std::uint64_t> ipc_exporter::take_dead() noexcept {
    std::vector<std::uint64_t> taken = deaths_.take();
    if (!taken.empty()) {
        std::erase_if(exports_, [](const auto& each) { return each.second.expired(); });
    }
    return taken;
}

// Each lane keeps to its own chunks while there are enough, so that their number depends on
// the peers and not on how their messages happen to overlap, and a peer maps few of them.
relay_chunk* ipc_exporter::find_relay(int ordinal, const lane& user) {
    const auto idle = [&](auto suits) -> relay_chunk* {
        const auto found = std::ranges::find_if(relays_, [&](const relay_chunk& each) {
            return !each.busy && each.ordinal == ordinal && suits(each.user);
        });
        return found != relays_.end() ? &*found : nullptr;
    };
    for (const lane* last : {&user, static_cast<const lane*>(nullptr)}) {
        if (relay_chunk* found = idle([last](const lane* was) { return was == last; })) {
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
    relay_chunk* anyones = idle([](const lane* /*was*/) { return true; });
    if (anyones == nullptr && ec) {
        fallbacks_.note("device memory goes through the host, as the GPU has no room for a relay",
                        ec.message());
    }
    return anyones;
}

std::shared_ptr<const relay_chunk> ipc_exporter::take_relay(int ordinal, const lane& user) {
    relay_chunk* chunk = find_relay(ordinal, user);
    if (chunk == nullptr) {
        return nullptr;
    }
    chunk->user = &user;
    chunk->busy = true;
    return {chunk, [](relay_chunk* returned) { returned->busy = false; }};
}

void ipc_exporter::forget(const lane& user) noexcept {
    for (relay_chunk& each : relays_) {
        each.user = each.user == &user ? nullptr : each.user;
    }
}

void ipc_exporter::clear() noexcept {
    recent_.clear();
    recent_bytes_ = 0;
    relays_.clear();
}

}  // namespace millrace::detail
