#include "mover/gpu_step.hpp"

#include "mover/mover.hpp"

namespace millrace::detail {

void gpu_step::note_started() noexcept {
    ++open_jobs_;
    owner_.begin_use();
}

void gpu_step::on_device_done(const error_code& ec) {
    MILLRACE_ASSERT(running());
    --open_jobs_;
    owner_.end_use(ec, [this] {
        if (!running()) {
            on_finished();
        }
    });
}

void gpu_step::copy_in(std::size_t offset, const std::byte* from, std::size_t size,
                       host_side side) {
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): this direction only reads it.
    cross(copy_direction::to_device, offset, const_cast<std::byte*>(from), size, side);
}

void gpu_step::copy_out(std::size_t offset, std::byte* to, std::size_t size, host_side side) {
    cross(copy_direction::to_host, offset, to, size, side);
}

void gpu_step::copy(int ordinal, copy_direction direction, std::span<const copy_range> ranges) {
    owner_.in().gpu_work().copy(ordinal, direction, ranges, *this);
    note_started();
}

void gpu_step::cross(copy_direction direction, std::size_t offset, std::byte* host,
                     std::size_t size, host_side side) {
    const bool inward = direction == copy_direction::to_device;
    std::vector<copy_range>& ranges = owner_.in().scratch().copies;
    ranges.clear();
    int ordinal = 0;
    const auto submit = [&] {
        if (ranges.empty()) {
            return;
        }
        copier& gpu = owner_.in().gpu_work();
        if (side == host_side::pinned) {
            gpu.copy(ordinal, direction, ranges, *this);
        } else if (inward) {
            gpu.upload(ordinal, ranges, *this);
        } else {
            gpu.download(ordinal, ranges, *this);
        }
        note_started();
        ranges.clear();
    };
    owner_.buffer().for_each(offset, size, [&](const extent& part, std::size_t done) {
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

}  // namespace millrace::detail
