#include "memory/entry_table.hpp"

#include <pthread.h>

#include <algorithm>

namespace millrace::detail {
namespace {

constexpr auto any_entry = [](const cache_entry&) { return true; };
constexpr auto published = [](const cache_entry& entry) { return entry.region != nullptr; };

tier tier_of(proof basis) noexcept {
    if (basis == proof::none) {
        return tier::per_operation;
    }
    return basis == proof::declared ? tier::registered : tier::cached;
}

pin pin_of(cache_entry& entry) noexcept {
    return {&entry, entry.span.bytes(), entry.keys, tier_of(entry.key.basis)};
}

std::size_t host_bytes_of(const cache_entry& entry) noexcept {
    return on_host(entry.key.memory.kind) ? entry.footprint() : 0;
}

std::size_t device_bytes_of(const cache_entry& entry) noexcept {
    return entry.footprint() - host_bytes_of(entry);
}

struct table_list {
    std::mutex mutex;
    std::vector<std::weak_ptr<entry_table>> tables;
};

/// Never destroyed: a context may still be at work while the process exits. A forked child starts
/// with none, since evicting through an inherited descriptor would deregister for the parent.
table_list& all_tables() {
    static auto* const list = new table_list;
    [[maybe_unused]] static const int handled =
        pthread_atfork(nullptr, nullptr, [] { std::construct_at(list); });
    return *list;
}

template <class Action>
void for_each_table(const Action& action) noexcept {
    const std::scoped_lock listing(all_tables().mutex);
    for (const std::weak_ptr<entry_table>& each : all_tables().tables) {
        if (const std::shared_ptr<entry_table> table = each.lock()) {
            action(*table);
        }
    }
}

}  // namespace

void pin::release() noexcept {
    entry_->table->release(*entry_);
}

void entry_releaser::operator()(cache_entry* entry) const noexcept {
    entry->table->release(*entry);
}

std::shared_ptr<entry_table> entry_table::create(limits most, waker& wake) {
    auto table = std::make_shared<entry_table>(most, wake);
    table_list& all = all_tables();
    const std::scoped_lock lock(all.mutex);
    std::erase_if(all.tables, [](const auto& each) { return each.expired(); });
    all.tables.push_back(table);
    return table;
}

bool entry_table::add_domain(std::shared_ptr<registrar> domain) {
    const std::scoped_lock lock(mutex_);
    const bool is_new = std::ranges::find(domains_, domain) == domains_.end();
    if (is_new) {
        domains_.push_back(std::move(domain));
    }
    return is_new;
}

std::vector<std::shared_ptr<registrar>> entry_table::domains() const {
    const std::scoped_lock lock(mutex_);
    return domains_;
}

void entry_table::follow(unmap_monitor& monitor) noexcept {
    const std::scoped_lock lock(mutex_);
    if (waker_ != nullptr) {
        cursor_ = monitor.position();
        monitor.subscribe(*this);
        monitor_ = &monitor;
    }
}

interval_tree<cache_entry>& entry_table::tree(proof basis) noexcept {
    return trees_[static_cast<std::size_t>(basis)];
}

cache_entry* entry_table::search(proof basis, const entry_key& wanted) noexcept {
    return tree(basis).containing(wanted.range, [&](const cache_entry& entry) {
        return entry.region && entry.key.domain == wanted.domain &&
               allows(entry.key.rights, wanted.rights) &&
               (!wanted.exact || wanted.range.contains(entry.span)) &&
               (basis != proof::buffer_id || entry.key.memory.buffer_id == wanted.memory.buffer_id);
    });
}

pin entry_table::find(const entry_key& wanted, bool& in_doubt) noexcept {
    const std::scoped_lock lock(mutex_);
    in_doubt = false;
    cache_entry* entry = search(proof::declared, wanted);
    if (entry == nullptr && wanted.basis != proof::none) {
        entry = search(wanted.basis, wanted);
    }
    if (entry != nullptr && entry->key.basis == proof::watched) {
        // The fence comes first: only then does the ring hold every change that matters.
        const userfault::coverage watched = monitor_.load()->check(pages_of(wanted.range));
        entry = catch_up() ? search(proof::watched, wanted) : entry;
        if (entry != nullptr && watched == userfault::coverage::partial) {
            counts_.invalidations += drop(proof::watched, pages_of(wanted.range), published);
            return {};
        }
        in_doubt = entry != nullptr && watched == userfault::coverage::unknown;
    }
    if (entry == nullptr || in_doubt) {
        return {};
    }
    if (entry->key.basis == proof::buffer_id && ++hits_since_sweep_ == hits_per_sweep) {
        ask_for_collection();
    }
    ++entry->users;
    entry->idle_seconds = 0;
    idle_.remove(*entry);
    ++counts_.hits;
    count_use(tier_of(entry->key.basis));
    return pin_of(*entry);
}

entry_draft entry_table::open(const entry_key& key, const declared_range* owner) {
    entry_draft draft(new cache_entry);
    draft->table = this;
    draft->span = key.range;
    draft->key = key;
    draft->owner = owner;
    const std::scoped_lock lock(mutex_);
    if (key.basis == proof::none || waker_ == nullptr) {
        return draft;
    }
    if (key.basis == proof::watched) {
        catch_up();  // Changes from the address's last life must not fall on the new entry.
        watching_ = true;
    } else if (key.basis == proof::buffer_id) {
        checked_.push_back(*draft);
        holds_allocations_ = true;
    }
    tree(key.basis).insert(*draft);
    draft->listed = true;
    return draft;
}

bool entry_table::admit(cache_entry& draft) noexcept {
    const std::size_t host = host_bytes_of(draft);
    const std::size_t device = device_bytes_of(draft);
    if (host > limits_.host_bytes || device > limits_.device_bytes) {
        return false;
    }
    for (bool may_evict = true;;) {
        std::unique_lock lock(mutex_);
        const bool short_of_bytes = admitted_.host_bytes + host > limits_.host_bytes ||
                                    admitted_.device_bytes + device > limits_.device_bytes;
        if (!short_of_bytes && admitted_.entries < limits_.entries) {
            admitted_.host_bytes += host;
            admitted_.device_bytes += device;
            ++admitted_.entries;
            draft.admitted = true;
            return true;
        }
        lock.unlock();
        if (!may_evict) {
            return false;
        }
        may_evict = evict(1, [&](const cache_entry& entry) {
            return entry.admitted &&
                   (!short_of_bytes || (host_bytes_of(entry) != 0) == (host != 0));
        });
    }
}

pin entry_table::publish(entry_draft draft, std::unique_ptr<memory_region> region) noexcept {
    cache_entry& entry = *draft.release();
    const std::scoped_lock lock(mutex_);
    entry.keys = region->keys;
    entry.region = std::move(region);
    counts_.pinned_bytes += entry.footprint();
    return pin_of(entry);
}

void entry_table::release(cache_entry& entry) noexcept {
    std::unique_ptr<cache_entry> abandoned;
    const std::scoped_lock lock(mutex_);
    if (!entry.region) {
        unlist(entry);
        forget(entry);
        abandoned.reset(&entry);
    } else if (--entry.users == 0 && !entry.listed) {
        dead_.push_back(entry);
        ask_for_collection();
    } else if (entry.users == 0 && entry.evictable) {
        idle_.push_back(entry);
    }
}

void entry_table::unlist(cache_entry& entry) noexcept {
    if (!std::exchange(entry.listed, false)) {
        return;
    }
    tree(entry.key.basis).erase(entry);
    checked_.remove(entry);
    if (entry.users == 0) {
        idle_.remove(entry);
        dead_.push_back(entry);
        ask_for_collection();
    }
}

void entry_table::forget(const cache_entry& entry) noexcept {
    if (entry.admitted) {
        admitted_.host_bytes -= host_bytes_of(entry);
        admitted_.device_bytes -= device_bytes_of(entry);
        --admitted_.entries;
    }
}

template <class Wanted>
std::size_t entry_table::drop(proof basis, interval range, const Wanted& wanted) noexcept {
    std::size_t dropped = 0;
    while (cache_entry* entry = tree(basis).overlapping(range, wanted)) {
        unlist(*entry);
        ++dropped;
    }
    return dropped;
}

bool entry_table::catch_up() noexcept {
    const unmap_monitor* monitor = monitor_;
    if (monitor == nullptr || monitor->position() == cursor_) {
        return false;
    }
    monitor->replay(cursor_, [this](interval changed) {
        counts_.invalidations += drop(proof::watched, changed, any_entry);
    });
    watching_ = !tree(proof::watched).empty();
    return true;
}

void entry_table::invalidate(interval range) noexcept {
    for_each_table([range](entry_table& table) {
        const std::scoped_lock lock(table.mutex_);
        for (const proof basis : {proof::declared, proof::watched, proof::buffer_id}) {
            table.counts_.invalidations += table.drop(basis, range, any_entry);
        }
    });
}

void entry_table::invalidate_watched(interval range) noexcept {
    for_each_table([range](entry_table& table) {
        const std::scoped_lock lock(table.mutex_);
        table.counts_.invalidations += table.drop(proof::watched, range, published);
    });
}

void entry_table::drop_owned_by(const declared_range& owner) noexcept {
    const std::scoped_lock lock(mutex_);
    drop(proof::declared, interval::of(owner.range),
         [&](const cache_entry& entry) { return entry.owner == &owner; });
}

void entry_table::drop_other_allocations(interval range, std::uint64_t current_id) noexcept {
    const std::scoped_lock lock(mutex_);
    counts_.invalidations += drop(proof::buffer_id, range, [&](const cache_entry& entry) {
        return entry.key.memory.buffer_id != current_id;
    });
}

void entry_table::sweep(device& gpu) noexcept {
    // Each miss adds one entry and checks many, so those of freed memory cannot gain on the sweep.
    constexpr int most = 64;
    hits_since_sweep_ = 0;
    std::unique_lock lock(mutex_);
    const cache_entry* first = nullptr;
    for (int i = 0; i < most && !checked_.empty() && &checked_.front() != first; ++i) {
        cache_entry& entry = checked_.pop_front();
        checked_.push_back(entry);
        const entry_key key = entry.key;
        lock.unlock();
        const bool freed =
            gpu.classify(pointer_to(key.range.begin)).buffer_id != key.memory.buffer_id;
        lock.lock();
        if (freed) {
            counts_.invalidations +=
                drop(proof::buffer_id, key.range, [&](const cache_entry& each) {
                    return each.key.memory.buffer_id == key.memory.buffer_id;
                });
        } else if (first == nullptr) {
            first = &entry;
        }
    }
}

void entry_table::on_changes() noexcept {
    if (watching_) {
        ask_for_collection();
    }
}

/// Also called without `mutex_`, by the monitor, which `shut_down` waits for separately.
void entry_table::ask_for_collection() noexcept {
    if (waker* engine = waker_; !has_work_.exchange(true) && engine != nullptr) {
        engine->wake();
    }
}

void entry_table::age() noexcept {
    constexpr int longest_idle = 30;
    const std::scoped_lock lock(mutex_);
    for (cache_entry& entry : checked_) {
        if (entry.users == 0 && ++entry.idle_seconds == longest_idle) {
            unlist(entry);
        }
    }
    holds_allocations_ = !checked_.empty();
    hits_since_sweep_ = hits_per_sweep;
    ask_for_collection();
}

void entry_table::collect() noexcept {
    const std::scoped_lock one_at_a_time(collecting_);
    std::unique_lock lock(mutex_);
    // While the flag is up nobody is woken, so the ring is read once more after it comes down.
    has_work_ = true;
    catch_up();
    has_work_ = false;
    catch_up();
    while (!dead_.empty()) {
        const std::unique_ptr<cache_entry> entry(&dead_.pop_front());
        lock.unlock();
        entry->region.reset();
        lock.lock();
        counts_.pinned_bytes -= entry->footprint();
        forget(*entry);
        ++deregistered_;
    }
}

template <class Wanted>
bool entry_table::evict(std::size_t bytes, const Wanted& wanted) noexcept {
    const std::uint64_t before = deregistered_;
    collect();
    if (deregistered_ == before) {
        std::unique_lock lock(mutex_);
        has_work_ = true;  // This thread is about to collect, so nobody need be woken.
        for (cache_entry& entry : idle_) {
            if (bytes == 0) {
                break;
            }
            if (wanted(entry)) {
                bytes -= std::min(bytes, entry.footprint());
                ++counts_.evictions;
                unlist(entry);
            }
        }
        lock.unlock();
        collect();
    }
    return deregistered_ != before;
}

bool entry_table::make_room(entry_table* first, pin_pool pool, std::size_t bytes) {
    const auto in_pool = [&](const cache_entry& entry) {
        return pool_of(entry.key.memory) == pool;
    };
    if (first != nullptr && first->evict(bytes, in_pool)) {
        return true;
    }
    std::unique_lock lock(all_tables().mutex);
    const std::vector<std::weak_ptr<entry_table>> others = all_tables().tables;
    lock.unlock();
    return std::ranges::any_of(others, [&](const std::weak_ptr<entry_table>& each) {
        const std::shared_ptr<entry_table> table = each.lock();
        return table && table.get() != first && table->evict(bytes, in_pool);
    });
}

void entry_table::shut_down() noexcept {
    {
        const std::scoped_lock lock(mutex_);
        waker_ = nullptr;
        if (unmap_monitor* monitor = monitor_) {
            monitor->unsubscribe(*this);
        }
        for (const proof basis : {proof::declared, proof::watched, proof::buffer_id}) {
            drop(basis, all_addresses, any_entry);
        }
    }
    collect();
}

void entry_table::count_use(tier used) noexcept {
    switch (used) {
        case tier::none:
            ++counts_.staged_uses;
            break;
        case tier::registered:
            ++counts_.registered_uses;
            break;
        case tier::cached:
            ++counts_.cached_uses;
            break;
        case tier::per_operation:
            ++counts_.per_operation_uses;
            break;
    }
}

void entry_table::count_miss(tier outcome) noexcept {
    const std::scoped_lock lock(mutex_);
    ++counts_.misses;
    count_use(outcome);
}

void entry_table::report(statistics& into) noexcept {
    if (const unmap_monitor* monitor = monitor_) {
        monitor->await_recording();
    }
    const std::scoped_lock lock(mutex_);
    catch_up();
    into.hits = counts_.hits;
    into.misses = counts_.misses;
    into.invalidations = counts_.invalidations;
    into.evictions = counts_.evictions;
    into.pinned_bytes = counts_.pinned_bytes;
    into.cache_entries = admitted_.entries;
    into.registered_uses = counts_.registered_uses;
    into.cached_uses = counts_.cached_uses;
    into.per_operation_uses = counts_.per_operation_uses;
    into.staged_uses = counts_.staged_uses;
}

}  // namespace millrace::detail
