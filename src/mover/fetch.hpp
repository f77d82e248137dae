#pragma once

#include <functional>
#include <vector>

#include "mover/buffer_list.hpp"
#include "mover/frames.hpp"
#include "mover/gpu_step.hpp"
#include "mover/pin_set.hpp"

namespace millrace::detail {

class inbound;

/// One offer on its way from the peer's memory: by the link's read, or by this side's GPU.
class fetch final : public gpu_step, private read_job {  // NOLINT(*-multiple-inheritance)
public:
    /// Where the bytes land: in `staged` if that is set, and otherwise in the buffer.
    struct target {
        std::byte* staged;
        const pin_set& pins;
    };

    fetch(inbound& of, const wire::control& offer, target into) noexcept;

    /// `accepted` are the ways that the target still takes. It ends with `inbound::on_fetched`,
    /// perhaps at once, unless the offer is malformed.
    void start(frame_view places, std::uint8_t accepted);

    [[nodiscard]] const wire::control& offer() const noexcept { return offer_; }

    /// Parts of the offer that it leaves out, as too short for a NIC to put into device memory.
    struct gap {
        std::size_t offset;
        std::size_t size;
    };
    [[nodiscard]] const std::vector<gap>& gaps() const noexcept { return gaps_; }

    /// Whether the NIC has written to device memory.
    [[nodiscard]] bool wrote_device() const noexcept { return wrote_device_; }

    /// The GPU that could copy from a peer's device memory into the transfer's buffer.
    static std::optional<int> copying_gpu(const transfer& into);

private:
    void begin(frame_view places);
    bool read(frame_view places);
    bool copy_from_block(frame_view places);
    bool copy_from_device(frame_view places);
    const std::byte* source_of(const wire::place& where, int ordinal, memory_info& known);
    bool gpu_writes(const extent& part, int ordinal, memory_info& known);

    void on_finished() override;
    void on_read_done(bool arrived) override;

    inbound& of_;
    wire::control offer_;
    target into_;
    bool wrote_device_ = false;
    std::vector<gap> gaps_;
    std::uint64_t mapped_key_ = 0;
    segment mapped_;  ///< The peer's export of that key, which the next place is likely to be in.
    std::shared_ptr<shared_block> block_;
    std::vector<std::shared_ptr<const void>> keepers_;  ///< Of the peer's device memory.
    std::function<void()> preparation_;                 ///< Slow, and needed before it can begin.
};

}  // namespace millrace::detail
