#pragma once

#include <cstdint>
#include <millrace/detail/segment.hpp>
#include <millrace/error.hpp>

#include "transport/verbs/handles.hpp"

namespace millrace::detail {

/// Receives beyond the window: for two returns of credit, and the farewell.
inline constexpr std::uint32_t spare_receives = 3;

/// A link has `window` buffers to send from, and that many and the spares to receive into.
struct buffer_plan {
    std::uint32_t buffer_size = 0;
    std::uint32_t window = 0;

    [[nodiscard]] std::uint32_t receives() const noexcept { return window + spare_receives; }
    [[nodiscard]] std::size_t bytes() const noexcept {
        return std::size_t{buffer_size} * (window + receives());
    }
};

/// The next link's share, where the process may lock `limit` bytes and its links hold `in_use`.
buffer_plan plan_buffers(std::size_t limit, std::size_t in_use) noexcept;

/// The same for this process as it is now.
buffer_plan plan_buffers() noexcept;

/// One link's registered memory. No peer has a key to it.
class link_buffers {
public:
    link_buffers() = default;
    link_buffers(const link_buffers&) = delete;
    link_buffers& operator=(const link_buffers&) = delete;
    ~link_buffers() { release(); }

    /// Settles for less than `wanted` if that cannot be pinned.
    error_code allocate(ibv_pd* pd, buffer_plan wanted);
    void release() noexcept;

    [[nodiscard]] const buffer_plan& plan() const noexcept { return plan_; }
    [[nodiscard]] std::uint32_t key() const noexcept { return mr_->lkey; }

    /// Each kind of buffer is used in rotation: these give the one for the `n`th use.
    [[nodiscard]] std::byte* for_send(std::uint64_t n) const noexcept {
        return mapping_.data + n % plan_.window * plan_.buffer_size;
    }
    [[nodiscard]] std::byte* for_receive(std::uint64_t n) const noexcept {
        return mapping_.data + (plan_.window + n % plan_.receives()) * plan_.buffer_size;
    }

    /// For a READ whose result does not matter.
    [[nodiscard]] std::byte* spare_byte() const noexcept { return mapping_.data + plan_.bytes(); }

private:
    int pin(ibv_pd* pd) noexcept;

    buffer_plan plan_;
    segment mapping_;
    unique_mr mr_;
};

}  // namespace millrace::detail
