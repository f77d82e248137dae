#pragma once

#include <future>
#include <list>
#include <map>
#include <memory>
#include <vector>

#include "base/fallbacks.hpp"
#include "base/obituaries.hpp"
#include "base/settings.hpp"
#include "protocol/buffer_list.hpp"
#include "protocol/gpu_pairs.hpp"
#include "protocol/wire.hpp"

// How one GPU copy gets at a sender's device memory on the same host. docs/gpu.md has the reasons.

namespace millrace::detail {

class connection;

/// A device allocation that other processes may map, for as long as this lives.
struct device_export {
    std::uint64_t key = 0;
    segment range;
    ipc_handle handle{};
    std::uint64_t gpu = 0;  ///< Its `device::identity`.
    ipc_handle sample{};    ///< Of that GPU's `device::sample`.

    /// Shared by the connections whose peers may have it mapped. Its end makes `unmapped` ready.
    std::shared_ptr<std::promise<void>> in_use = std::make_shared<std::promise<void>>();
    std::shared_future<void> unmapped = in_use->get_future();

    [[nodiscard]] bool contains(segment part) const noexcept {
        return wire::within(address_of(part.data) - address_of(range.data), part.size, range.size);
    }
};

using export_pointer = std::shared_ptr<const device_export>;

/// Device memory of the library's, through which memory that cannot be exported is sent.
struct relay_chunk {
    int ordinal = 0;
    std::shared_ptr<std::byte> memory;
    export_pointer exported;
    const connection* user = nullptr;  ///< The last, while it is open: its peer has this mapped.
    bool busy = false;
};

/// One engine's exports. The engine's lock guards it, but an export may die on any thread.
class device_lender {
public:
    device_lender(const settings& limits, device* gpu, fallback_log& fallbacks, waker& wake);

    /// The export of the allocation under `part`, or null if peers may not or cannot map it.
    export_pointer export_of(const extent& part);

    /// Ends the export of a range whose `registration` is going, whatever operations still use it.
    /// The result is ready once no peer maps it. There is none if it was not exported, or if
    /// something else keeps the allocation so.
    std::shared_future<void> withdraw(const declared_range& registered) noexcept;

    /// The keys of the exports that have died since this was last asked.
    std::vector<std::uint64_t> take_dead() noexcept;

    /// A chunk that is busy, and counts against `held`, until the result is gone; or null.
    std::shared_ptr<const relay_chunk> take_relay(int ordinal, const connection& user,
                                                  std::size_t& held);

    /// The connection is over, so its chunks are anyone's.
    void forget(const connection& user) noexcept;

    /// Lets go of all that it keeps.
    void clear() noexcept;

    gpu_pairs pairs;

private:
    export_pointer make_export(const memory_info& allocation);
    export_pointer keep_recent(const memory_info& allocation);
    relay_chunk* find_relay(int ordinal, const connection& user);

    const settings& limits_;
    device* gpu_;
    fallback_log& fallbacks_;
    obituaries deaths_;
    std::map<std::uint64_t, std::weak_ptr<const device_export>> exports_;  ///< By buffer ID.
    std::list<export_pointer> recent_;  ///< Kept under `ipc_cache_bytes`, the oldest first.
    std::size_t recent_bytes_ = 0;
    std::list<relay_chunk> relays_;
};

/// What one connection's two sides have told each other about their exports.
class device_loans {
public:
    explicit device_loans(connection& of) noexcept : peer_(of) {}

    /// Tells the peer how to map it, the first time. False if the link has no room for that yet.
    bool lend(const device_export& memory);
    void recall(std::uint64_t key) noexcept;
    [[nodiscard]] bool recalling() const noexcept { return recalling_ != 0; }

    /// `lend`, `recall` or the answer to one, from the peer.
    void on_frame(const wire::control& frame, frame_view rest);

    struct mapping {
        std::shared_ptr<std::byte> base;
        std::size_t size = 0;
    };

    /// The peer's export, mapped for this GPU for as long as what this adds to `holders` lives.
    /// Null if it has been recalled or cannot be mapped, and while its GPU is not known to be
    /// readable.
    const mapping* borrow(std::uint64_t key, int ordinal,
                          std::vector<std::shared_ptr<const void>>& holders);

    /// False if the peer's latest loan was on another GPU than this one.
    [[nodiscard]] bool may_share(int ordinal) const;

    /// Nothing more will be fetched, and the peer is about to hear so and may free its memory.
    void return_all() noexcept { borrowed_.clear(); }

    /// The connection is over. Copies in flight keep their mappings.
    void clear() noexcept;

    std::size_t relays_held = 0;

private:
    struct loan {
        ipc_handle handle{};
        ipc_handle sample{};
        std::uint64_t gpu = 0;
        bool recalled = false;
        std::map<int, mapping> mappings;  ///< By GPU; empty where mapping failed.
    };

    struct lent_export {
        std::shared_ptr<void> in_use;
        bool recalled = false;
    };

    connection& peer_;
    std::map<std::uint64_t, lent_export> lent_;  ///< Until a recall is answered.
    std::size_t recalling_ = 0;
    std::optional<std::uint64_t> peer_gpu_;
    std::map<std::uint64_t, std::shared_ptr<loan>> borrowed_;
};

}  // namespace millrace::detail
