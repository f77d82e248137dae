#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <millrace/statistics.hpp>
#include <millrace/status.hpp>
#include <utility>

#include "base/fallbacks.hpp"
#include "base/settings.hpp"
#include "base/waker.hpp"
#include "memory/device.hpp"
#include "memory/interval_tree.hpp"
#include "memory/registrar.hpp"
#include "memory/shared_block.hpp"

namespace millrace::detail {

struct cache_entry;
struct device_export;

/// Keeps a registration usable. Letting go is cheap and never deregisters: `collect` does.
/// It must not outlive its cache.
class pin {
public:
    pin() = default;
    pin(cache_entry* entry, segment range, memory_keys keys, millrace::tier tier) noexcept
        : entry_(entry), range_(range), keys_(keys), tier_(tier) {}
    pin(pin&& other) noexcept { *this = std::move(other); }
    pin(const pin&) = delete;
    pin& operator=(const pin&) = delete;

    pin& operator=(pin&& other) noexcept {
        std::swap(entry_, other.entry_);
        std::swap(range_, other.range_);
        std::swap(keys_, other.keys_);
        std::swap(tier_, other.tier_);
        return *this;
    }

    ~pin() {
        if (entry_ != nullptr) {
            release();
        }
    }

    explicit operator bool() const noexcept { return entry_ != nullptr; }
    [[nodiscard]] memory_keys keys() const noexcept { return keys_; }
    [[nodiscard]] millrace::tier tier() const noexcept { return tier_; }

    /// All that is registered, which the same operation may use for its other segments.
    [[nodiscard]] segment range() const noexcept { return range_; }

private:
    void release() noexcept;

    cache_entry* entry_ = nullptr;
    segment range_;
    memory_keys keys_;
    millrace::tier tier_{};
};

/// A range whose lifetime is vouched for: by `register_memory`, or as a `shared_block`.
/// Sharing it keeps the block mapped, so every operation inside one holds it.
struct declared_range {
    segment range;
    memory_info memory;
    std::shared_ptr<shared_block> block;  ///< Null for the application's own memory.

    /// It is pool or VMM memory that a NIC would not register.
    mutable std::atomic<bool> nic_refuses{false};

    /// Let peers map device memory for as long as this lives: one for each allocation or VMM
    /// segment, by the address where it ends. The engine's lock guards both.
    mutable std::map<std::uintptr_t, std::shared_ptr<const device_export>> exports;
    mutable bool lends = true;  ///< Until an export has failed, or its `registration` is gone.
};

/// One context's registrations, in all three tiers. Thread-safe; no call holds its lock while it
/// registers or deregisters. Calls marked slow are never made while the engine is held.
class registration_cache {
public:
    /// `gpu` may be null. `wake` is called when `collect` has work to do.
    registration_cache(const settings& limits, device* gpu, fallback_log& fallbacks, waker& wake);
    registration_cache(const registration_cache&) = delete;
    registration_cache& operator=(const registration_cache&) = delete;
    ~registration_cache();

    /// Says that a link registers through `domain`, which is kept from now on. The first call
    /// starts the unmap monitor, and is slow. Eager ranges are pinned there by another thread.
    void add_domain(const std::shared_ptr<registrar>& domain);

    /// A registration that covers `range` and is known to be current, or an empty pin. Fast.
    pin find(registrar& domain, segment range, access rights, memory_kind kind);

    /// As `find`, but registers on a miss, in the best tier that the memory allows. An empty pin
    /// means that the caller copies instead: pinning failed even after eviction, or a range this
    /// small is faster copied than registered for one use. The reason has been noted. Slow.
    pin acquire(registrar& domain, segment range, access rights, memory_kind kind);

    /// The most that one `acquire` should ask for, so that several fit within the limits. Fast.
    [[nodiscard]] std::size_t largest_pin() const noexcept;

    /// Starts the explicit tier for a range. With `eagerly` it is registered in every domain, and a
    /// failure in one that is there already is an error; otherwise on first use. Slow only with
    /// `eagerly`.
    std::shared_ptr<const declared_range> declare(segment range,
                                                  std::shared_ptr<shared_block> block, bool eagerly,
                                                  error_code& ec);

    /// Ends the explicit tier for a range: no later lookup finds it. Fast.
    void retract(const declared_range& declared) noexcept;

    /// The declared range that contains `range`, or null. Fast, and free when there is none at all.
    [[nodiscard]] std::shared_ptr<const declared_range> declared(segment range) const noexcept;

    /// The same for the holder of the engine, and all but free near the last buffer that had none.
    [[nodiscard]] std::shared_ptr<const declared_range> declared_recently(segment range) noexcept {
        const std::uintptr_t start = address_of(range.data);
        if (clear_version_ == declarations_version_ && clear_.contains({start, start + range.size}))
            [[likely]] {
            return nullptr;
        }
        return look_up_declared(range);
    }

    /// Drops the registrations that overlap `range`, from every cache of the process. Fast.
    static void invalidate(segment range) noexcept;

    /// Nothing reports a `cudaFree`, so entries are checked by the clock while there are any.
    /// Returns when it is next due. Fast; one thread at a time.
    std::chrono::steady_clock::time_point advance_clock(
        std::chrono::steady_clock::time_point now) noexcept;

    /// Whether `collect` has work. One atomic load.
    [[nodiscard]] bool needs_collecting() const noexcept;

    /// Deregisters what is dead and out of use. Slow.
    void collect() noexcept;

    /// Deregisters all that is out of use, keeps nothing from now on and never calls the waker
    /// again. The context is going, though its handles may outlive it. Slow.
    void shut_down() noexcept;

    /// Fills in the fields about registration.
    void report(statistics& into) const;

private:
    struct state;

    std::shared_ptr<const declared_range> look_up_declared(segment range) noexcept;

    std::unique_ptr<state> state_;
    const std::atomic<std::uint64_t>& declarations_version_;
    std::uint64_t clear_version_ = 0;
    interval clear_ = all_addresses;  ///< Nothing was declared here at that version.
};

/// For a link that cannot pin its own buffers: deregisters about `bytes` of host memory that the
/// caches of this process are not using. Returns whether any went, so whether to try again. Slow.
bool release_idle_pins(std::size_t bytes);

}  // namespace millrace::detail
