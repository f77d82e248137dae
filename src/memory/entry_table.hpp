#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "base/intrusive_list.hpp"
#include "memory/pin_budget.hpp"
#include "memory/registration_cache.hpp"
#include "memory/unmap_monitor.hpp"

namespace millrace::detail {

class entry_table;

/// How a registration is known to be current.
enum class proof : std::uint8_t {
    declared,   ///< The application vouches for the range.
    watched,    ///< The monitor has reported no change.
    buffer_id,  ///< The GPU driver still gives the allocation the same ID.
    none,       ///< It serves one operation.
};

/// What is to be registered, or looked for.
struct entry_key {
    registrar* domain = nullptr;
    interval range;
    access rights{};
    proof basis = proof::none;
    memory_info memory;
    bool exact = false;  ///< No registration serves that reaches past the range.
};

struct use_order;
struct check_order;

/// One registration. It is *listed* while lookups can find it, from before it is registered so that
/// no change is missed. With no users it is *idle* if listed, and otherwise *dead*.
struct cache_entry : interval_node, list_hook<use_order>, list_hook<check_order> {
    entry_table* table = nullptr;
    entry_key key;
    const declared_range* owner = nullptr;
    std::uint32_t users = 1;
    std::uint8_t idle_seconds = 0;
    bool listed = false;
    bool admitted = false;  ///< It counts against the context's limits.
    bool evictable = true;
    memory_keys keys;
    pin_charge charge;
    std::unique_ptr<memory_region> region;  ///< Null until published.

    [[nodiscard]] std::size_t footprint() const noexcept { return pages_of(span).size(); }
};

/// Lets go of an entry, which deletes one that was never published.
struct entry_releaser {
    void operator()(cache_entry* entry) const noexcept;
};

using entry_draft = std::unique_ptr<cache_entry, entry_releaser>;

/// The registrations of one context, their order of use and their counts. It decides nothing about
/// tiers. Thread-safe; only `collect`, `admit`, `evict`, `make_room` and `shut_down` deregister.
class entry_table final : change_listener {
public:
    struct limits {
        std::size_t host_bytes = 0;
        std::size_t device_bytes = 0;
        std::size_t entries = 0;
    };

    /// Shared, because another context that runs short may be evicting from it.
    static std::shared_ptr<entry_table> create(limits most, waker& wake);

    /// Deregisters dead entries or else about `bytes` of idle ones, in `first` if it has any and
    /// otherwise in any table of the process. Returns whether anything went.
    static bool make_room(entry_table* first, pin_pool pool, std::size_t bytes);

    entry_table(limits most, waker& wake) noexcept : limits_(most), waker_(&wake) {}
    entry_table(const entry_table&) = delete;
    entry_table& operator=(const entry_table&) = delete;
    ~entry_table() override { shut_down(); }

    /// Returns whether it is new.
    bool add_domain(std::shared_ptr<registrar> domain);
    [[nodiscard]] std::vector<std::shared_ptr<registrar>> domains() const;

    /// Called at most once, before any watched entry is opened.
    void follow(unmap_monitor& monitor) noexcept;

    /// A current registration that serves `wanted`: a declared one, or one of `wanted.basis`. Sets
    /// `in_doubt` when there is a candidate but the monitor is behind.
    pin find(const entry_key& wanted, bool& in_doubt) noexcept;

    entry_draft open(const entry_key& key, const declared_range* owner = nullptr);

    /// Counts a draft against the limits, evicting as needed. False if it cannot fit.
    bool admit(cache_entry& draft) noexcept;

    pin publish(entry_draft draft, std::unique_ptr<memory_region> region) noexcept;
    void release(cache_entry& entry) noexcept;

    /// In every table of the process.
    static void invalidate(interval range) noexcept;

    /// The same for what was pinned in a mapping that has been replaced without an event.
    static void invalidate_watched(interval range) noexcept;

    void drop_owned_by(const declared_range& owner) noexcept;

    /// Drops the entries in `range` that belong to an allocation other than `current_id`'s.
    void drop_other_allocations(interval range, std::uint64_t current_id) noexcept;

    /// Asks the driver about the entries checked longest ago, and drops those whose memory is gone.
    void sweep(device& gpu) noexcept;

    /// Whether any entry may be holding a CUDA allocation that nobody vouches for.
    [[nodiscard]] bool holds_allocations() const noexcept { return holds_allocations_; }

    /// A second has passed: drops those that have long been idle, and makes a sweep due.
    void age() noexcept;

    /// Whether so many lookups have passed that `sweep` should run though none of them missed.
    [[nodiscard]] bool sweep_due() const noexcept { return hits_since_sweep_ >= hits_per_sweep; }

    [[nodiscard]] bool has_work() const noexcept { return has_work_; }
    void collect() noexcept;
    void shut_down() noexcept;

    /// Counts a miss that ended in `outcome`.
    void count_miss(tier outcome) noexcept;
    void report(statistics& into) noexcept;

private:
    static constexpr unsigned hits_per_sweep = 1024;

    void on_changes() noexcept override;

    template <class Wanted>
    bool evict(std::size_t bytes, const Wanted& wanted) noexcept;

    // These are called with `mutex_` held.
    interval_tree<cache_entry>& tree(proof basis) noexcept;
    cache_entry* search(proof basis, const entry_key& wanted) noexcept;
    bool catch_up() noexcept;
    void unlist(cache_entry& entry) noexcept;
    void forget(const cache_entry& entry) noexcept;
    void ask_for_collection() noexcept;
    void count_use(tier used) noexcept;
    template <class Wanted>
    std::size_t drop(proof basis, interval range, const Wanted& wanted) noexcept;

    const limits limits_;
    std::mutex collecting_;  ///< Taken before `mutex_`. Lets an evictor wait for room on its way.
    mutable std::mutex mutex_;
    std::vector<std::shared_ptr<registrar>> domains_;
    std::array<interval_tree<cache_entry>, 3> trees_;  ///< By proof.
    intrusive_list<cache_entry, use_order> idle_;      ///< The least recently used first.
    intrusive_list<cache_entry, use_order> dead_;
    intrusive_list<cache_entry, check_order> checked_;  ///< Listed by buffer ID.
    limits admitted_;                                   ///< Dead entries still count.
    statistics counts_;

    std::atomic<unmap_monitor*> monitor_{nullptr};
    std::uint64_t cursor_ = 0;
    std::atomic<waker*> waker_;  ///< Null once shut down.
    std::atomic<bool> watching_{false};
    std::atomic<bool> holds_allocations_{false};
    std::atomic<bool> has_work_{false};
    std::atomic<unsigned> hits_since_sweep_{0};
    std::atomic<std::uint64_t> deregistered_{0};
};

}  // namespace millrace::detail
