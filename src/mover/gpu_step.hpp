#pragma once

#include <span>

#include "memory/device.hpp"

namespace millrace::detail {

class transfer;

/// Some copies on the GPU, or a wait for a stream, that end as one. Its transfer does not complete
/// before they have.
class gpu_step : public device_job {
public:
    /// `batched` is for small payloads in pageable memory; `pinned` is for everything else.
    enum class host_side : std::uint8_t { pinned, batched };

    explicit gpu_step(transfer& of) noexcept : owner_(of) {}
    gpu_step(const gpu_step&) = delete;
    gpu_step& operator=(const gpu_step&) = delete;
    virtual ~gpu_step() = default;

    // Between a range of the transfer's buffer and contiguous host memory. What is on the host is
    // copied at once.

    void copy_in(std::size_t offset, const std::byte* from, std::size_t size, host_side side);
    void copy_out(std::size_t offset, std::byte* to, std::size_t size, host_side side);

    void copy(int ordinal, copy_direction direction, std::span<const copy_range> ranges);

    /// The copier has been given this as a job.
    void note_started() noexcept;
    [[nodiscard]] bool running() const noexcept { return open_jobs_ != 0; }

protected:
    [[nodiscard]] transfer& owner() const noexcept { return owner_; }

private:
    /// Called when the last job has ended, unless the transfer has. It may destroy the step.
    virtual void on_finished() = 0;

    void on_device_done(const error_code& ec) final;
    void cross(copy_direction direction, std::size_t offset, std::byte* host, std::size_t size,
               host_side side);

    transfer& owner_;
    unsigned open_jobs_ = 0;
};

}  // namespace millrace::detail
