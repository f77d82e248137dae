// Which tier a buffer gets, and what happens at the limits.

#include "cache_rig.hpp"
#include "memory/pin_budget.hpp"

namespace millrace::test {
namespace {

constexpr int shared_anonymous = MAP_SHARED | MAP_ANONYMOUS;

TEST_CASE("a buffer that is used a thousand times, whole or in chunks, is registered once",
          "[watch]") {
    skip_without_monitor();
    cache_rig rig;
    const mapped_memory memory(mib);
    for (std::size_t i = 0; i < 1000; ++i) {
        REQUIRE(rig.use(memory.all()).tier() == tier::cached);
        REQUIRE(rig.use(memory.part(i * 1000, 999)).keys().local == 1);
    }
    CHECK(rig.nic->made() == 1);
    CHECK(rig.counts().misses == 1);
    CHECK(rig.counts().hits == 1999);
    CHECK(rig.counts().cached_uses == 2000);
    CHECK(rig.counts().pinned_bytes == mib);
    CHECK(rig.fallbacks.list().empty());
}

TEST_CASE("a second pass over a chunked buffer is all hits", "[watch]") {
    skip_without_monitor();
    cache_rig rig;
    const mapped_memory memory(mib);
    for (std::size_t i = 0; i < 20; ++i) {
        REQUIRE(rig.use(memory.part(7 + (i % 10 * 100'000), 100'000)));
    }
    CHECK(rig.counts().misses == 10);
    CHECK(rig.counts().hits == 10);
}

TEST_CASE("only the pages of the buffer are registered, with only the rights asked for",
          "[watch]") {
    skip_without_monitor();
    cache_rig rig;
    const mapped_memory memory(mib);
    const pin sent = rig.use(memory.part((3 * page_size()) - 1, 2));
    CHECK(sent.range().data == memory.pages(2).data);
    CHECK(sent.range().size == 2 * page_size());
    CHECK(rig.nic->live().at(1).rights == source);
    CHECK(!rig.find(sent.range(), sink));
    CHECK(rig.counts().misses == 1);
}

TEST_CASE("memory that cannot be watched is registered for one use, or copied if small",
          "[watch]") {
    skip_without_monitor();
    cache_rig rig;
    const mapped_memory memory(mib, shared_anonymous);
    {
        const pin once = rig.use(memory.part(1, mib - 2));
        CHECK(once.tier() == tier::per_operation);
        CHECK(once.range().size == mib - 2);
        CHECK(!rig.find(once.range()));
        CHECK(!rig.cache.needs_collecting());
    }
    CHECK(rig.nic->live().size() == 1);
    CHECK(rig.cache.needs_collecting());
    CHECK(rig.waker.wakes == 1);
    rig.cache.collect();
    CHECK(rig.nic->live().empty());
    CHECK(!rig.cache.needs_collecting());

    CHECK(!rig.use(memory.part(0, 32 * kib)));
    CHECK(rig.noted("registered per operation: shared and file-backed") == 1);
    CHECK(rig.noted("copied instead of registered: shared and file-backed") == 1);
    CHECK(rig.counts().per_operation_uses == 1);
    CHECK(rig.counts().staged_uses == 1);
}

TEST_CASE("a buffer is cached across private mappings, but not if one is shared", "[watch]") {
    skip_without_monitor();
    cache_rig rig;
    const mapped_memory memory(mib);
    const segment last = memory.part(mib - page_size(), page_size());
    must(mprotect(last.data, last.size, PROT_READ) == 0, "mprotect");
    CHECK(rig.use(memory.all()).tier() == tier::cached);
    must(mmap(last.data, last.size, read_write, shared_anonymous | MAP_FIXED, -1, 0) == last.data,
         "mmap");
    CHECK(rig.use(memory.all()).tier() == tier::per_operation);
}

TEST_CASE("with the cache off nothing is kept but what was declared", "[plain]") {
    detail::settings off;
    off.cache = false;
    cache_rig rig(off);
    const mapped_memory memory(mib);
    CHECK(rig.use(memory.all()).tier() == tier::per_operation);
    CHECK(rig.use(memory.all()).keys().local == 2);
    CHECK(rig.noted("cache is off") == 2);
    rig.declare(memory.all(), true);
    CHECK(rig.find(memory.all()).tier() == tier::registered);
}

TEST_CASE("a registration lasts until it is retracted and its last use has ended", "[plain]") {
    cache_rig rig;
    const mapped_memory memory(mib, shared_anonymous);
    CHECK(!rig.cache.declared(memory.pages(3)));
    const auto declared = rig.declare(memory.all(), true);
    CHECK(rig.nic->made() == 1);
    CHECK(rig.cache.declared(memory.pages(3)) == declared);
    CHECK(!rig.cache.declared(memory.part(1, mib)));
    CHECK(rig.find(memory.pages(1), sink).tier() == tier::registered);
    pin in_use = rig.find(memory.pages(2));

    rig.cache.retract(*declared);
    rig.cache.retract(*declared);
    rig.cache.collect();
    CHECK(!rig.find(memory.pages(2)));
    CHECK(!rig.cache.declared(memory.pages(3)));
    CHECK(rig.nic->live().size() == 1);
    in_use = {};
    rig.cache.collect();
    CHECK(rig.nic->live().empty());
    CHECK(rig.counts().registered_uses == 2);
}

TEST_CASE("retracting one of two overlapping registrations leaves the other", "[plain]") {
    cache_rig rig;
    const mapped_memory memory(mib);
    const auto first = rig.declare(memory.all(), true);
    const auto second = rig.declare(memory.all(), true);
    rig.cache.retract(*first);
    CHECK(rig.find(memory.all()).keys().local == 2);
    CHECK(rig.cache.declared(memory.all()) == second);
}

TEST_CASE("a range retracted while it is being registered is not found afterwards", "[plain]") {
    cache_rig rig;
    const mapped_memory memory(mib);
    const auto declared = rig.declare(memory.all(), false);
    rig.nic->refuse = [&](const auto&) {
        rig.cache.retract(*declared);
        return 0;
    };
    CHECK(rig.use(memory.all()));
    CHECK(!rig.find(memory.all()));
}

TEST_CASE("a block is registered whole on first use, in each domain", "[plain]") {
    cache_rig rig;
    error_code ec;
    auto block = detail::shared_block::create(mib, ec);
    const std::weak_ptr<detail::shared_block> alive = block;
    const segment part{block->data() + 100, 100};
    auto declared = rig.cache.declare({block->data(), mib}, block, false, ec);
    block.reset();
    CHECK(!rig.find(part));
    CHECK(rig.use(part).range().size == mib);
    CHECK(rig.find(declared->range, sink));

    const auto later = std::make_shared<counting_registrar>();
    rig.cache.add_domain(later);
    CHECK(!rig.cache.find(*later, part, source, {}));
    CHECK(rig.cache.acquire(*later, part, source, {}).tier() == tier::registered);

    rig.cache.retract(*declared);
    CHECK(!alive.expired());
    declared.reset();
    CHECK(alive.expired());
}

TEST_CASE("a registered pool is pinned when a NIC appears, and no transfer waits for that",
          "[plain]") {
    cache_rig rig;
    const mapped_memory pool(16 * mib);
    rig.declare(pool.all(), true);
    const auto later = std::make_shared<counting_registrar>();
    std::atomic<bool> transferred{false};
    later->refuse = [&](const auto& asked) {
        return asked.range.size() == page_size() || eventually([&] { return transferred.load(); })
                   ? 0
                   : ENOMEM;
    };
    rig.cache.add_domain(later);
    CHECK(rig.cache.acquire(*later, pool.pages(3), source, {}).range().size == page_size());
    transferred = true;
    CHECK(eventually(
        [&] { return static_cast<bool>(rig.cache.find(*later, pool.all(), sink, {})); }));
    CHECK(later->made() == 2);
}

TEST_CASE("a block too large for one pin is pinned whole by another thread than its first user's",
          "[plain]") {
    cache_rig rig(limited_to(4 * mib, 16));
    const mapped_memory block(16 * mib);
    rig.nic->refuse = [user = std::this_thread::get_id()](const auto& asked) {
        return asked.range.size() > mib && std::this_thread::get_id() == user ? EPERM : 0;
    };
    rig.declare(block.all(), false);
    CHECK(rig.use(block.pages(3)).tier() == tier::registered);
    CHECK(eventually([&] { return static_cast<bool>(rig.find(block.all())); }));
}

TEST_CASE("where a window shows its whole registration, a source is registered exactly",
          "[watch]") {
    skip_without_monitor();
    cache_rig rig(limited_to(gib, 16));
    rig.nic->loose_windows = true;
    const mapped_memory memory(mib);
    if (GENERATE(false, true)) {
        rig.declare(memory.all(), true);
    }
    REQUIRE(rig.use(memory.all(), sink));
    for (std::size_t offset = 1; offset < 100; ++offset) {
        const segment message = memory.part(offset, 5000);
        const segment held = rig.use(message).range();
        REQUIRE((held.data == message.data && held.size == message.size));
        REQUIRE(rig.find(message));
    }
    CHECK(rig.nic->live().size() <= 17);
}

TEST_CASE("read-only memory can be registered, for sending", "[plain]") {
    cache_rig rig;
    rig.nic->refuse = [](const auto& asked) { return allows(asked.rights, sink) ? EFAULT : 0; };
    const mapped_memory memory(mib);
    rig.declare(memory.all(), true);
    CHECK(rig.find(memory.all(), source));
    CHECK(!rig.use(memory.all(), sink));
    CHECK(rig.noted("the NIC refused") == 1);
}

TEST_CASE("an impossible range cannot be registered, and an empty one can", "[plain]") {
    cache_rig rig;
    const mapped_memory memory(mib);
    for (const segment range : {segment{nullptr, 1}, segment{memory.data(), SIZE_MAX}}) {
        error_code ec;
        CHECK(!rig.cache.declare(range, nullptr, true, ec));
        CHECK(ec == error::invalid_argument);
    }
    rig.cache.retract(*rig.declare({}, true));
    CHECK(rig.nic->made() == 0);
}

TEST_CASE("invalidating a declared range has it registered afresh", "[plain]") {
    cache_rig rig;
    const mapped_memory memory(mib, shared_anonymous);
    rig.declare(memory.all(), true);
    detail::registration_cache::invalidate(memory.part(5, 1));
    const pin again = rig.use(memory.pages(9));
    CHECK(again.keys().local == 2);
    CHECK(again.tier() == tier::registered);
}

TEST_CASE("after shutting down, the cache keeps nothing and wakes nobody", "[plain]") {
    cache_rig rig;
    const mapped_memory memory(mib);
    rig.declare(memory.pages(0), true);
    pin in_use = rig.use(memory.all());
    rig.cache.shut_down();
    CHECK(rig.nic->live().size() == 1);
    in_use = {};
    CHECK(rig.use(memory.all()));
    CHECK(!rig.find(memory.all()));
    discard(memory.all());
    rig.cache.collect();
    CHECK(rig.nic->live().empty());
    CHECK(rig.waker.wakes == 0);
}

TEST_CASE("a buffer beyond the cache's limits is registered for one use", "[watch]") {
    skip_without_monitor();
    cache_rig rig(limited_to(512 * kib, 100));
    const mapped_memory memory(mib);
    CHECK(rig.use(memory.pages(0)).tier() == tier::cached);
    CHECK(rig.use(memory.all()).tier() == tier::per_operation);
    CHECK(rig.noted("limits") == 1);
    CHECK(rig.counts().evictions == 0);
}

TEST_CASE("when pinning fails, dead entries go, then idle ones, and then the caller copies",
          "[watch]") {
    skip_without_monitor();
    cache_rig rig;
    rig.nic->limit = 3 * page_size();
    const mapped_memory memory(mib);
    CHECK(rig.use(memory.pages(0)));
    CHECK(rig.use(memory.pages(1)));
    const pin first = rig.use(memory.pages(2));
    discard(memory.pages(1));
    const pin second = rig.use(memory.pages(3));
    CHECK(second);
    CHECK(rig.counts().evictions == 0);
    const pin third = rig.use(memory.pages(4));
    CHECK(third);
    CHECK(rig.counts().evictions == 1);
    CHECK(!rig.use(memory.pages(5)));
    CHECK(rig.noted("RLIMIT_MEMLOCK") == 1);
    CHECK(rig.nic->live().size() == 3);
    CHECK(rig.counts().cache_entries == 3);
}

TEST_CASE("a buffer of 64 MiB is one pin where the memlock limit does not apply", "[exempt]") {
    if (detail::memlock_limit() || detail::host_pin_budget() < 512 * mib) {
        skip_program("this process is under a memlock limit");
    }
    CHECK(cache_rig().cache.largest_pin() >= 64 * mib);
}

TEST_CASE("under any memlock limit four of the largest pins fit, with room left for the links",
          "[memlock]") {
    skip_without_monitor();
    const std::size_t limit = GENERATE(64 * kib, mib, 8 * mib);
    const memlock_scope scope(limit);
    cache_rig rig;
    const std::size_t chunk = rig.cache.largest_pin();
    const mapped_memory memory(65 * chunk);
    std::array<pin, 4> in_flight;
    for (std::size_t i = 0; i < 64; ++i) {
        pin& slot = in_flight[i % in_flight.size()];
        slot = {};
        slot = rig.use(memory.part(1 + (i * chunk), chunk));
        REQUIRE(slot.tier() == tier::cached);
        REQUIRE(rig.counts().pinned_bytes <= limit / 4 * 3);
    }
    CHECK(chunk >= limit / 8);
}

TEST_CASE("contexts and links share the memlock limit, taking from each other what is idle",
          "[memlock]") {
    skip_without_monitor();
    const memlock_scope scope(8 * mib);
    cache_rig idle;
    cache_rig busy;
    const mapped_memory memory(16 * mib);
    for (std::size_t i = 0; i < 6; ++i) {
        REQUIRE(idle.use(memory.part(i * mib, mib)));
    }
    const pin held = busy.use(memory.part(8 * mib, 2 * mib));
    CHECK(held.tier() == tier::cached);
    CHECK(idle.counts().pinned_bytes == 4 * mib);
    CHECK(detail::release_idle_pins(mib));
    CHECK(idle.counts().pinned_bytes == 3 * mib);
    CHECK(detail::release_idle_pins(gib));
    CHECK(!detail::release_idle_pins(gib));
    CHECK(busy.counts().pinned_bytes == 2 * mib);
}

TEST_CASE("a declaration that ran out of memory vouches for nothing", "[plain]") {
    cache_rig rig;
    rig.nic->refuse = [](const auto& /*request*/) -> int { throw std::bad_alloc(); };
    const mapped_memory memory(mib);
    error_code ec;
    CHECK(!rig.cache.declare(memory.all(), nullptr, true, ec));
    CHECK(ec == error::out_of_resources);
    CHECK(!rig.cache.declared(memory.all()));
}

TEST_CASE("a NIC that has been removed keeps no memory from being registered", "[plain]") {
    cache_rig rig;
    rig.nic->refuse = [](const auto& /*request*/) { return EIO; };
    const auto living = std::make_shared<counting_registrar>();
    rig.cache.add_domain(living);
    const mapped_memory memory(mib);
    rig.declare(memory.all(), true);
    CHECK(living->made() == 1);
}

TEST_CASE("invalidating a range drops it from every context's cache", "[plain]") {
    std::array<cache_rig, 2> rigs;
    const mapped_memory memory(mib);
    for (cache_rig& rig : rigs) {
        rig.declare(memory.all(), true);
    }
    detail::registration_cache::invalidate(memory.all());
    for (cache_rig& rig : rigs) {
        CHECK(!rig.find(memory.all()));
    }
}

TEST_CASE("a declared range larger than the memlock limit is cached in pieces", "[memlock]") {
    const memlock_scope scope(8 * mib);
    cache_rig rig;
    const mapped_memory memory(32 * mib, shared_anonymous);
    rig.declare(memory.all(), false);
    for (std::size_t i = 0; i < 32; ++i) {
        REQUIRE(rig.use(memory.part(i * mib, mib)).tier() == tier::registered);
        REQUIRE(rig.find(memory.part(i * mib, mib)));
    }
    CHECK(rig.counts().pinned_bytes == 6 * mib);
}

TEST_CASE("a registration that cannot be pinned names the limit, the figures and the cure",
          "[memlock]") {
    const memlock_scope scope(8 * mib);
    cache_rig rig;
    rig.nic->limit = 8 * mib;
    const mapped_memory memory(22 * mib);
    rig.declare(memory.part(0, 6 * mib), true);
    error_code ec;
    CHECK(!rig.cache.declare(memory.part(6 * mib, 16 * mib), nullptr, true, ec));
    CHECK(ec == error::cannot_pin);
    CHECK(ec.message() ==
          "cannot pin 16 MiB: RLIMIT_MEMLOCK is 8 MiB, 6 MiB in use; raise it with ulimit -l");
    CHECK(!rig.cache.declared(memory.part(7 * mib, 1)));
    CHECK(rig.find(memory.part(0, 6 * mib)));
}

}  // namespace
}  // namespace millrace::test
