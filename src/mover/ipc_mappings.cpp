#include "mover/ipc_mappings.hpp"

#include "mover/ipc_import.hpp"
#include "mover/lane.hpp"
#include "mover/mover.hpp"

namespace millrace::detail {

/// Once nothing copies from it any more, it is a job that unmaps it and then says so.
class ipc_mappings::peer_export final : public slow_job {
public:
    peer_export(ipc_mappings& of, const wire::control& frame) noexcept
        : key(frame.offset), gpu(frame.size), of_(of) {}

    void release() noexcept {
        of_.lane_.owner().retain();
        imports.empty() ? finish() : of_.mover_.queue(*this);
    }

    void run() noexcept override { imports.clear(); }

    void finish() noexcept override {
        lane& over = of_.lane_;
        --of_.unreleased_;
        over.owner().touch();
        if (withdrawn) {
            over.post(
                {.kind = wire::type::ipc_close, .flags = wire::control::answer, .offset = key});
        }
        delete this;
        over.owner().release();
    }

    std::uint64_t key;
    std::uint64_t gpu;
    ipc_handle handle{};
    ipc_handle sample{};
    std::optional<unforked_fd> descriptor;
    bool withdrawn = false;
    std::map<int, ipc_import> imports;  ///< By GPU.

private:
    ipc_mappings& of_;
};

pinning ipc_mappings::announce(const device_export& memory) {
    if (own_.contains(memory.key)) {
        return pinning::held;
    }
    constexpr std::size_t size = sizeof(wire::control) + 2 * sizeof(ipc_handle);
    std::byte* frame = lane_.reserve(size);
    if (frame == nullptr) {
        return pinning::later;
    }
    if (memory.descriptor && !lane_.carrier().pass(memory.key, memory.descriptor->get())) {
        return pinning::refused;
    }
    mover_.note_exported(memory, lane_);
    own_.emplace(memory.key, announced_export{memory.in_use});
    const wire::control header{.kind = wire::type::ipc_open,
                               .flags = memory.descriptor ? wire::control::passed : std::uint8_t{0},
                               .offset = memory.key,
                               .size = memory.gpu};
    wire::put(wire::put(wire::put(frame, header), memory.handle), memory.sample);
    lane_.commit(size);
    return pinning::held;
}

void ipc_mappings::withdraw(std::uint64_t key) noexcept {
    if (const auto found = own_.find(key); found != own_.end()) {
        found->second.withdrawn = true;
        ++withdrawing_;
        lane_.post({.kind = wire::type::ipc_close, .offset = key});
    }
}

void ipc_mappings::on_frame(const wire::control& frame, frame_view rest) {
    if (frame.kind == wire::type::ipc_close) {
        if ((frame.flags & wire::control::answer) != 0) {
            const auto returned = own_.extract(frame.offset);
            withdrawing_ -= returned && returned.mapped().withdrawn ? 1 : 0;
        } else if (const auto ending = peers_.extract(frame.offset)) {
            ending.mapped()->withdrawn = true;
        }
        return;
    }
    auto made = std::make_unique<peer_export>(*this, frame);
    if (!lane_.traits().maps || !wire::take(rest, made->handle) ||
        !wire::take(rest, made->sample) || !rest.empty() || peers_.size() == most_exports ||
        peers_.contains(frame.offset)) {
        lane_.owner().violation("its export of device memory is malformed");
        return;
    }
    if ((frame.flags & wire::control::passed) != 0) {
        made->descriptor = lane_.carrier().passed(frame.offset);
    }
    peer_gpu_ = made->gpu;
    ++unreleased_;
    peers_.emplace(frame.offset, std::shared_ptr<peer_export>(made.release(),
                                                              std::mem_fn(&peer_export::release)));
}

bool ipc_mappings::may_share(int ordinal) const {
    return !peer_gpu_ || *peer_gpu_ == mover_.gpu()->identity(ordinal);
}

bool ipc_mappings::trusts(const peer_export& memory, int ordinal) {
    device& gpu = *mover_.gpu();
    const auto sample = [&]() -> std::shared_ptr<const std::byte> {
        error_code ec;
        const auto base = gpu.import_ipc(ordinal, memory.sample, memory.gpu, ec);
        return base && ipc_import::reach_of(gpu, base.get()) >= sample_size ? base : nullptr;
    };
    return memory.gpu == gpu.identity(ordinal) ||
           mover_.pairs().trusted(mover_, ordinal, memory.gpu, sample);
}

ipc_mappings::lookup ipc_mappings::find(std::uint64_t key, int ordinal,
                                        std::vector<std::shared_ptr<const void>>& keepers) {
    const auto found = peers_.find(key);
    if (found == peers_.end()) {
        return {};
    }
    peer_export& memory = *found->second;
    if (!memory.imports.contains(ordinal) && !trusts(memory, ordinal)) {
        return {};
    }
    if (keepers.empty() || keepers.back() != found->second) {
        keepers.push_back(found->second);
    }
    ipc_import& here = memory.imports[ordinal];
    if (!here.tried()) {
        return {{}, [&here, &memory, ordinal, gpu = mover_.gpu()] {
                    const auto& passed = memory.descriptor;
                    here.open(*gpu, ordinal, memory.handle,
                              passed ? std::optional(passed->get()) : std::nullopt, memory.gpu);
                }};
    }
    failures_ = here.range().data == nullptr ? failures_ + 1 : 0;
    if (failures_ != 0) {
        mover_.fallbacks().note(
            "device memory goes through the host, as the peer's cannot be mapped",
            here.problem().message());
    }
    return {here.range(), {}};
}

bool ipc_mappings::close_all() noexcept {
    peers_.clear();
    return unreleased_ == 0;
}

void ipc_mappings::clear() noexcept {
    own_.clear();
    withdrawing_ = 0;
    close_all();
}

}  // namespace millrace::detail
