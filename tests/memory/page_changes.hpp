#pragma once

#include <functional>
#include <memory>
#include <millrace/detail/segment.hpp>
#include <millrace/status.hpp>
#include <string>
#include <vector>

#include "base/units.hpp"

namespace millrace::test {

/// The size of the buffers: large enough to be registered in every tier.
inline constexpr std::size_t probe_size = 256 * detail::kib;

/// Moves bytes between a buffer and somewhere else, through a real pin.
class transfer_probe {
public:
    struct outcome {
        bool right = false;
        millrace::tier tier{};
    };

    virtual ~transfer_probe() = default;

    /// Transfers bytes that no recent transfer carried. From any thread, but one at a time.
    virtual outcome transfer(detail::segment buffer) = 0;
    virtual void invalidate(detail::segment range) = 0;

    /// Registers `range` explicitly, while the result lives.
    virtual std::shared_ptr<const void> vouch_for(detail::segment range) = 0;
};

/// What became of the transfers around one change of pages.
struct change_result {
    std::size_t wrong = 0;     ///< Transfers that carried the wrong bytes.
    tier first_tier{};         ///< Of the transfer before the change.
    bool needs_event = false;  ///< Only the monitor stood between the change and wrong bytes.
    bool supported = true;     ///< By this kernel.
};

/// One way to give an address new pages, or to make the kernel want to.
struct page_change {
    std::string name;
    tier expected_tier;
    std::function<change_result(transfer_probe&)> run;
};

enum class variants : std::uint8_t {
    all,      ///< Through libc and by raw system call, on a whole buffer and on part of one.
    hardest,  ///< Only by raw system call, on part of a buffer.
};

std::vector<page_change> page_changes(variants wanted);

/// One thread unmaps a buffer while another maps the same address, `rounds` times over.
change_result race_for_address(transfer_probe& probe, int rounds);

/// Runs every change and asserts that every transfer is right, in the tier that its memory allows.
void check_every_change(transfer_probe& probe, variants wanted = variants::all);

/// The control: where the application vouches for its buffers and then changes their pages, asserts
/// that the probe sees wrong bytes.
void check_control_goes_stale(transfer_probe& probe, variants wanted = variants::all);

}  // namespace millrace::test
