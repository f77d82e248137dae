#include "protocol/simulated_accesses.hpp"

#include <numeric>

#include "protocol/access_queue.hpp"
#include "protocol/grant_table.hpp"

namespace millrace::test {
namespace {

using namespace detail;
using namespace std::chrono_literals;

std::span<std::byte> bytes_of(const planned& owner) {
    return {owner.parts[0].data, owner.parts[0].size};
}

std::byte byte_at(std::size_t offset) {
    return static_cast<std::byte>((offset + offset / 199) % 199);
}

void fill_as_source(const planned& owner) {
    std::ranges::generate(bytes_of(owner),
                          [at = std::size_t{0}]() mutable { return byte_at(at++); });
}

bool untouched(const planned& owner) {
    return std::ranges::all_of(bytes_of(owner), [](std::byte each) { return each == given_back; });
}

/// Whether the `targets` hold the source's `sources`, and no other block was written.
bool holds(const planned& target, const std::vector<std::uint32_t>& sources,
           const std::vector<std::uint32_t>& targets, std::size_t block_size) {
    std::vector<std::byte> expected(bytes_of(target).size(), given_back);
    for (std::size_t at = 0; at < sources.size() * block_size; ++at) {
        expected[targets[at / block_size] * block_size + at % block_size] =
            byte_at(sources[at / block_size] * block_size + at % block_size);
    }
    return std::ranges::equal(bytes_of(target), expected);
}

}  // namespace

void simulated_accesses::act(port& side, time_point now, bool exotic) {
    if (stories_.empty() || (stories_.back().started && chance_.one_in(2))) {
        grant(side, exotic);
        return;
    }
    story& it =
        *std::prev(stories_.end(),
                   static_cast<std::ptrdiff_t>(1 + chance_.below(std::min(stories_.size(), 3UL))));
    port& owner = *it.side->other;
    if (!it.started && !chance_.one_in(8)) {
        start(it, now);
    } else if (chance_.one_in(2) && it.access.work != nullptr) {
        it.access.cancelled = true;
        it.access.work->cancel(operation_aborted());
    } else if (chance_.one_in(2) && !std::exchange(it.revoking, true)) {
        owner.engine_side->grants().revoke(it.pool, it.grant, never, now);
    }
    it.side->at->release();
    owner.at->release();
}

segment simulated_accesses::make_memory(planned& owner, node& at, std::size_t size, bool exotic) {
    const std::size_t kind = chance_.below(exotic ? 5 : 2);
    error_code ec;
    owner.at = &at;
    owner.heap.resize(size);
    segment whole{owner.heap.data(), size};
    if (kind == 2 || kind == 3) {
        at.gpu.adopt(whole);
    }
    if (kind == 4) {
        owner.declared = at.engine.moving().blocks().allocate(size, ec);
        whole.data = owner.declared->range.data;
    } else if (kind % 2 == 1) {
        owner.declared = at.cache.declare(whole, nullptr, false, ec);
    }
    owner.parts = {whole};
    std::ranges::fill(bytes_of(owner), given_back);
    return whole;
}

void simulated_accesses::grant(port& side, bool exotic) {
    port& owner = *side.other;
    if (!owner.engine_side->is_open()) {
        return;
    }
    story& it = stories_.emplace_back();
    it.side = &side;
    it.grant = stories_.size();
    it.way = chance_.pick({permission::read, permission::write});
    it.mistaken = chance_.one_in(10);
    it.block_size = chance_.pick<std::size_t>({1, 40, 3000, 9000});
    const std::size_t count = 1 + chance_.below(it.block_size == 1 ? 900 : 6);
    const std::size_t used = chance_.below(count + 1);
    for (std::vector<std::uint32_t>* table : {&it.theirs, &it.ours}) {
        table->resize(count);
        std::iota(table->begin(), table->end(), 0U);
        for (std::size_t swaps = chance_.below(count); swaps != 0; --swaps) {
            std::swap((*table)[chance_.below(count)], (*table)[chance_.below(count)]);
        }
        table->resize(used);
    }
    const segment whole = make_memory(it.pool, *owner.at, count * it.block_size, exotic);
    make_memory(it.access, *side.at, whole.size, exotic);
    if (it.way == permission::read) {
        fill_as_source(it.pool);
    }
    it.pool.on_completion = [&it] { std::ranges::fill(bytes_of(it.pool), given_back); };

    const permission other = it.way == permission::read ? permission::write : permission::read;
    const permission rights = it.mistaken ? other : chance_.pick({it.way, permission::read_write});
    error_code ec;
    buffer_list pool({&whole, 1}, memory_hint::unknown, &owner.at->gpu, owner.at->cache, ec);
    engine_hold::end();
    std::vector<pin> pins =
        nic_grant::pin_all(owner.at->cache, owner.engine_side->bulk_lane().traits(), pool, rights);
    engine_hold::begin();
    owner.engine_side->grants().add(it.grant, std::move(pool), rights, std::move(pins));
    owner.at->release();
}

void simulated_accesses::start(story& it, time_point now) {
    node& at = *it.side->at;
    it.started = true;
    if (it.way == permission::write) {
        fill_as_source(it.access);
    }
    it.access.on_completion = [this, &it] { on_accessed(it); };
    it.access.cancelled = chance_.one_in(8);
    error_code ec;
    buffer_list ours({it.access.parts[0], {it.block_size, it.ours}}, memory_hint::unknown, &at.gpu,
                     at.cache, ec);
    it.side->engine_side->access(it.access, {it.way, {it.grant, 0, {it.block_size, it.theirs}}, {}},
                                 std::move(ours),
                                 {.deadline = it.access.cancelled ? now + 1ms : never});
}

bool simulated_accesses::troubled(const port& side) const {
    return shutting_down_ || side.faulted || side.closing || side.other->closing ||
           side.at->gpu.failed || side.other->at->gpu.failed;
}

void simulated_accesses::on_accessed(story& it) {
    const error_code& ec = it.access.error;
    const bool writes = it.way == permission::write;
    if (!ec) {
        judge_.expect(!it.mistaken, "an access without its permission succeeded");
        judge_.expect(
            writes ? it.pool.completions != 0 || holds(it.pool, it.ours, it.theirs, it.block_size)
                   : holds(it.access, it.theirs, it.ours, it.block_size),
            "a read or a write has the wrong bytes");
        ++seen_[(writes ? "write: " : "read: ") + to_string(it.access.result.path)];
    } else if (ec == error::access_denied) {
        judge_.expect(it.mistaken || it.revoking || troubled(*it.side),
                      "an access was denied for no reason");
        ++seen_["access: denied"];
    } else {
        judge_.expect(it.access.cancelled || troubled(*it.side), "an access failed for no reason");
    }
    std::ranges::fill(bytes_of(it.access), given_back);
}

void simulated_accesses::check_nothing_is_stuck() const {
    for (const story& it : stories_) {
        judge_.expect(!it.started || it.access.completions == 1, "a read or a write is stuck");
        judge_.expect(!it.revoking || it.pool.completions == 1, "a revocation is stuck");
    }
}

void simulated_accesses::finish() {
    check_nothing_is_stuck();
    for (const story& it : stories_) {
        judge_.expect(untouched(it.access), "a read wrote after it had completed");
        judge_.expect(
            untouched(it.pool) || (!it.revoking && (it.way == permission::read || !it.mistaken)),
            "a pool was written without a live grant");
        for (const planned* each : {&it.pool, &it.access}) {
            if (each->declared) {
                each->at->cache.retract(*each->declared);
            }
        }
    }
}

}  // namespace millrace::test
