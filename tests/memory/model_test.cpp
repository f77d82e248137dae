// The tree and the cache against models that are too simple to be wrong.

#include <algorithm>
#include <cmath>
#include <list>
#include <set>
#include <vector>

#include "cache_rig.hpp"

namespace millrace::test {
namespace {

using detail::interval_node;
using detail::interval_tree;

bool overlap(interval a, interval b) {
    return std::max(a.begin, b.begin) < std::min(a.end, b.end);
}

struct dice {
    std::size_t below(std::size_t bound) { return engine() % bound; }

    std::uint32_t seed = test_seed();
    std::mt19937 engine{seed};
};

TEST_CASE("the interval tree finds exactly what a scan of all intervals finds", "[plain]") {
    dice roll;
    CAPTURE(roll.seed);
    const std::size_t addresses = GENERATE(8, 200, 100'000);
    const auto some_interval = [&] {
        const std::size_t begin = roll.below(addresses);
        return interval{begin, begin + 1 + roll.below(1 + roll.below(addresses / 2))};
    };
    std::vector<interval_node> nodes(200);
    std::set<const interval_node*> present;
    interval_tree<interval_node> tree;
    for (int step = 0; step < 3000; ++step) {
        interval_node& node = nodes[roll.below(nodes.size())];
        if (present.erase(&node) != 0) {
            tree.erase(node);
        } else {
            node.span = some_interval();
            tree.insert(node);
            present.insert(&node);
        }
        const interval query = some_interval();
        std::set<const interval_node*> containing;
        std::set<const interval_node*> overlapping;
        // Refusing every candidate makes the tree offer them all.
        REQUIRE(
            !tree.containing(query, [&](auto& each) { return !containing.insert(&each).second; }));
        REQUIRE(!tree.overlapping(query,
                                  [&](auto& each) { return !overlapping.insert(&each).second; }));
        for (const interval_node* each : present) {
            if ((each->span.contains(query) && containing.erase(each) == 0) ||
                (overlap(each->span, query) && overlapping.erase(each) == 0)) {
                FAIL("an interval was missed at step " << step);
            }
        }
        REQUIRE(containing.size() + overlapping.size() == 0);
        REQUIRE(tree.height() <= 1.45 * std::log2(present.size() + 2));
    }
}

TEST_CASE("the interval tree stays shallow when addresses only rise", "[plain]") {
    std::vector<interval_node> nodes(4095);
    interval_tree<interval_node> tree;
    for (std::size_t i = 0; i < nodes.size(); ++i) {
        nodes[i].span = {i, i + 1};
        tree.insert(nodes[i]);
    }
    CHECK(tree.height() == 12);
    CHECK(tree.containing({77, 78}, [](auto&) { return true; }) == &nodes[77]);
    CHECK(tree.overlapping({77, 77}, [](auto&) { return true; }) == nullptr);
}

/// A list in order of last release, with the cache's rules applied by scanning it.
struct cache_model {
    struct entry {
        const counting_registrar* domain;
        std::uint32_t key;
        interval pages;
        detail::access rights;
        int users = 1;
        bool current = true;

        [[nodiscard]] bool serves(const entry& wanted) const {
            return current && domain == wanted.domain && rights == wanted.rights &&
                   pages.contains(wanted.pages);
        }
    };
    using place = std::list<entry>::iterator;

    [[nodiscard]] std::size_t bytes() const {
        std::size_t sum = 0;
        for (const entry& each : entries) {
            sum += each.pages.size();
        }
        return sum;
    }

    bool make_room(std::size_t wanted) {
        while (entries.size() >= most_entries || bytes() + wanted > most_bytes) {
            const auto oldest = std::ranges::find(entries, 0, &entry::users);
            if (oldest == entries.end()) {
                return false;
            }
            entries.erase(oldest);
            ++counts.evictions;
        }
        return true;
    }

    void change(interval range) {
        for (entry& each : entries) {
            if (each.current && overlap(each.pages, range)) {
                each.current = false;
                ++counts.invalidations;
            }
        }
        bury();
    }

    void release(place at) {
        --at->users;
        entries.splice(entries.end(), entries, at);
        bury();
    }

    void bury() {
        entries.remove_if([](const entry& each) { return !each.current && each.users == 0; });
    }

    std::size_t most_bytes;
    std::size_t most_entries;
    std::list<entry> entries{};
    statistics counts{};
};

struct model_run {
    static constexpr std::size_t arena_pages = 48;

    model_run(std::size_t pages, std::size_t entries)
        : model{pages * page_size(), entries}, rig(limited_to(model.most_bytes, entries)) {
        rig.cache.add_domain(domains[1]);
    }

    void acquire() {
        const std::size_t size = 1 + roll.below(3 * page_size());
        const segment range = arena.part(roll.below(arena.all().size - size), size);
        counting_registrar& domain = *domains[roll.below(2)];
        const cache_model::entry wanted{&domain, domain.made() + 1, pages_of(interval::of(range)),
                                        roll.below(3) == 0 ? sink : source};
        pin got = rig.cache.acquire(domain, range, wanted.rights, memory_kind::pageable);
        auto& entries = model.entries;
        if (std::ranges::any_of(entries, [&](auto& each) { return each.serves(wanted); })) {
            const auto hit = std::ranges::find_if(entries, [&](auto& each) {
                return each.serves(wanted) && each.key == got.keys().local;
            });
            REQUIRE((hit != entries.end()));
            ++hit->users;
            ++model.counts.hits;
            held.emplace_back(std::move(got), hit);
            return;
        }
        ++model.counts.misses;
        REQUIRE(static_cast<bool>(got) == model.make_room(wanted.pages.size()));
        if (got) {
            REQUIRE(got.keys().local == wanted.key);
            held.emplace_back(std::move(got), entries.insert(entries.end(), wanted));
        }
    }

    void release() {
        std::swap(held[roll.below(held.size())], held.back());
        model.release(held.back().second);
        held.pop_back();
    }

    void change() {
        const segment range = arena.pages(roll.below(arena_pages - 2), 1 + roll.below(2));
        const std::size_t way = roll.below(3);
        if (way == 0) {
            discard(range);
        } else if (way == 1) {
            must(mmap(range.data, range.size, read_write, private_anonymous | MAP_FIXED, -1, 0) ==
                     range.data,
                 "mmap");
        } else {
            detail::registration_cache::invalidate(range);
        }
        model.change(interval::of(range));
    }

    void compare() {
        static_cast<void>(rig.counts());  // It waits for the monitor.
        rig.cache.collect();
        const statistics now = rig.counts();
        REQUIRE(now.hits == model.counts.hits);
        REQUIRE(now.misses == model.counts.misses);
        REQUIRE(now.evictions == model.counts.evictions);
        REQUIRE(now.invalidations == model.counts.invalidations);
        REQUIRE(now.pinned_bytes == model.bytes());
        REQUIRE(now.cache_entries == model.entries.size());
        REQUIRE(domains[0]->live().size() + domains[1]->live().size() == model.entries.size());
        for (const cache_model::entry& each : model.entries) {
            REQUIRE(each.domain->live().contains(each.key));
        }
    }

    dice roll;
    mapped_memory arena{arena_pages * page_size()};
    cache_model model;
    cache_rig rig;
    std::array<std::shared_ptr<counting_registrar>, 2> domains{
        rig.nic, std::make_shared<counting_registrar>()};
    std::vector<std::pair<pin, cache_model::place>> held;
};

TEST_CASE("the cache hits, evicts and invalidates exactly as a list would", "[watch]") {
    skip_without_monitor();
    const std::size_t pages = GENERATE(12, 60);
    const std::size_t entries = GENERATE(5, 1000);
    model_run run(pages, entries);
    CAPTURE(run.roll.seed, pages, entries);
    for (int step = 0; step < 6000; ++step) {
        const std::size_t choice = run.roll.below(20);
        if (choice == 0) {
            run.change();
        } else if (choice == 1) {
            run.compare();
        } else if (run.roll.below(12) < run.held.size()) {
            run.release();
        } else {
            run.acquire();
        }
    }
    run.compare();
    CHECK(run.model.counts.hits > 0);
    CHECK(run.model.counts.evictions > 0);
    CHECK(run.model.counts.invalidations > 0);
}

}  // namespace
}  // namespace millrace::test
