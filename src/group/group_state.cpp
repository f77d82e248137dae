#include "group/group_state.hpp"

#include <algorithm>
#include <array>
#include <millrace/detail/request_state.hpp>
#include <tuple>

#include "group/spaces.hpp"

namespace millrace::detail {
namespace {

using leg_state = request_state<status>;

/// Past this the copy outweighs what `try_send` and `try_post` save, and a refusal grows likely.
constexpr std::size_t largest_tried = 8 * kib;

/// Who is in a communicator, and whether they are all alive. Pending operations share it.
class membership final : public death_listener {
public:
    membership(std::shared_ptr<job> in, std::vector<peer_entry> all, int rank)
        : of(std::move(in)), members(std::move(all)), space(members[rank].space) {
        const driver::session held(of->owner->drive);
        of->ranks->listeners.push_back(*this);
        for (const int dead : of->ranks->dead()) {
            on_death(*held, dead, roster::death_of(dead));
        }
    }
    membership(const membership&) = delete;
    membership& operator=(const membership&) = delete;

    virtual ~membership() {
        if (!of->owner->inherited()) {
            const driver::session held(of->owner->drive);
            unlink();
        }
    }

    void on_death(engine& held, int world_rank, const error_code& why) noexcept override {
        if (broken ||
            std::ranges::find(members, world_rank, &peer_entry::world_rank) == members.end()) {
            return;
        }
        broken = why;
        held.matching.withdraw_unbound([this](const match_key& key) { return key.space == space; },
                                       why);
        cancel_legs(why);
    }

    void cancel_legs(const error_code& why) const noexcept {
        for (const leg_state& each : legs) {
            if (each.work != nullptr) {
                each.work->cancel(why);
            }
        }
    }

    const std::shared_ptr<job> of;
    const std::vector<peer_entry> members;
    const std::uint32_t space;

    // The engine guards these.
    error_code broken;
    std::span<leg_state> legs;  ///< Of the collective step in progress.
};

class group_state final : public group {
public:
    group_state(const std::shared_ptr<membership>& who, int own_rank)
        : group({who, who->of->owner.get()}), who_(*who), ranks_(*who->of->ranks) {
        rank = own_rank;
        size = static_cast<int>(who_.members.size());
        local_size = 0;
        for (int member = 0; member < size; ++member) {
            if (who_.of->hosts[world_rank(member)] == host()) {
                local_rank += member < rank ? 1 : 0;
                ++local_size;
            }
        }
    }

    [[nodiscard]] int world_rank(int member) const noexcept override {
        return who_.members[member].world_rank;
    }
    [[nodiscard]] int host() const noexcept override { return who_.of->hosts[who_.of->rank]; }

    void send(completion& done, int to, std::uint64_t tag, segments data,
              const transfer_options& how) override {
        if (to < 0 || to >= size) {
            core::reject(done, check_rank(to, size));
            return;
        }
        core& in = *owner();
        in.start(done, data, how,
                 [&](engine& /*held*/, buffer_list&& bytes, const conditions& terms) {
                     const peer_entry& member = who_.members[to];
                     ranks_.reach(member.world_rank)
                         .send(done, member.space, rank, tag, std::move(bytes), terms);
                     in.note_send(done.gathered);
                 });
    }

    bool try_send(int to, std::uint64_t tag, segment data) noexcept override {
        core& in = *owner();
        const peer_entry member = who_.members[to];
        if (!small_and_pageable(data)) {
            return false;
        }
        const driver::session held(in.drive);
        connection* const peer = ranks_.known(member.world_rank);
        const outbox::attempt result = peer != nullptr
                                           ? peer->try_send(member.space, rank, tag, data)
                                           : outbox::attempt::refused;
        in.note_send(result == outbox::attempt::gathered);
        return result != outbox::attempt::refused;
    }

    [[gnu::flatten]] bool try_post(completion& done, int from, match tags, std::byte* room,
                                   std::size_t bytes) noexcept override {
        if (!small_and_pageable({room, bytes})) {
            return false;
        }
        const driver::session held(owner()->drive);
        connection* const peer = ranks_.known(world_rank(from));
        if (peer == nullptr || held->matching.unmatched().size() != 0 || refusal(*held, peer) ||
            held->cache.has_declared()) {
            return false;
        }
        try {
            held->matching.post_bound(*new receive_operation(
                done, buffer_list(segment{room, bytes}), *held, key(from, tags), peer));
        } catch (const std::bad_alloc&) {
            return false;
        }
        return true;
    }

    void receive(completion& done, int from, match tags, segments room,
                 const transfer_options& how) override {
        if (!admits(done, from)) {
            return;
        }
        owner()->start(done, room, how,
                       [&](engine& held, buffer_list&& bytes, const conditions& terms) {
                           connection* peer = sender(from);
                           held.matching.receive(done, key(from, tags), peer, std::move(bytes),
                                                 terms, refusal(held, peer));
                       });
    }

    void probe(completion& done, int from, match tags, const transfer_options& how) override {
        look(done, from, tags, how, receive_operation::purpose::claim);
    }

    void await_message(completion& done, int from, match tags) override {
        look(done, from, tags, {}, receive_operation::purpose::peek);
    }

    std::optional<status> peek(int from, match tags) override {
        if (!is_source(from)) {
            throw_error(no_such_source(from));
        }
        return owner()->peek([&](engine& held) { return held.matching.peek(key(from, tags)); });
    }

    error_code exchange(std::span<const leg> legs) noexcept override {
        try {
            if (legs.size() <= 2) {
                std::array<leg_state, 2> few;
                return run(legs, std::span(few).first(legs.size()));
            }
            std::vector<leg_state> many(legs.size());
            return run(legs, many);
        } catch (const std::bad_alloc&) {
            return error::out_of_resources;
        }
    }

    std::shared_ptr<group> split(int color, int key, error_code& ec) override {
        struct choice {
            int color;
            int key;
            int rank;
            std::uint32_t space;
        };
        std::vector<choice> all(size);
        choice& own = all[rank] = {color, key, rank, new_spaces(*owner())};
        ec = allgather({reinterpret_cast<std::byte*>(&own), sizeof own},
                       {reinterpret_cast<std::byte*>(all.data()), all.size() * sizeof own});
        if (ec || color < 0) {
            return nullptr;
        }
        for (int member = 0; member < size; ++member) {
            all[member].rank = member;  // Not the peer's word for it.
        }
        std::erase_if(all, [color](const choice& each) { return each.color != color; });
        std::ranges::sort(all, {},
                          [](const choice& each) { return std::tie(each.key, each.rank); });
        std::vector<peer_entry> members;
        members.reserve(all.size());
        for (const choice& each : all) {
            members.push_back({world_rank(each.rank), each.space});
        }
        const auto own_rank = std::ranges::find(all, rank, &choice::rank) - all.begin();
        return make_group(who_.of, std::move(members), static_cast<int>(own_rank));
    }

private:
    /// Pinned memory is left out: a receive would have to remember its kind.
    [[nodiscard]] bool small_and_pageable(segment bytes) const noexcept {
        device* const gpu = owner()->gpu;
        return bytes.size <= largest_tried &&
               (gpu == nullptr || gpu->classify(bytes.data).kind == memory_kind::pageable);
    }

    [[nodiscard]] bool is_source(int from) const noexcept {
        return from == any_rank || (from >= 0 && from < size);
    }

    [[nodiscard]] error_code no_such_source(int from) const noexcept {
        return check_rank(from == minus_one ? -1 : from, size);
    }

    bool admits(completion& done, int from) const noexcept {
        if (!is_source(from)) {
            core::reject(done, no_such_source(from));
        }
        return is_source(from);
    }

    [[nodiscard]] match_key key(int from, match tags) const noexcept {
        return key_for(who_.space,
                       from == any_rank ? match_key::any_source : static_cast<std::uint64_t>(from),
                       tags);
    }

    connection* sender(int from) {
        return from != any_rank ? &ranks_.reach(world_rank(from)) : nullptr;
    }

    [[nodiscard]] const error_code& refusal(const engine& held,
                                            const connection* peer) const noexcept {
        if (held.refusal()) {
            return held.refusal();
        }
        return peer != nullptr ? peer->ending() : who_.broken;
    }

    void look(completion& done, int from, match tags, const transfer_options& how,
              receive_operation::purpose aim) {
        if (admits(done, from)) {
            owner()->start(done, how, [&](engine& held, const conditions& terms) {
                connection* peer = sender(from);
                held.matching.probe(done, key(from, tags), peer, terms, refusal(held, peer), aim);
            });
        }
    }

    void start_leg(const leg& which, completion& done) noexcept {
        if (const error_code ec = check_rank(which.rank, size)) {
            core::reject(done, ec);
            return;
        }
        owner()->start(
            done, which.bytes, {}, [&](engine& held, buffer_list&& bytes, const conditions& terms) {
                const peer_entry& member = who_.members[which.rank];
                if (who_.broken) {
                    held.completions.complete(done, who_.broken);
                    return;
                }
                connection& peer = ranks_.reach(member.world_rank);
                if (which.direction == leg::way::send) {
                    peer.send(done, member.space + 1, rank, 0, std::move(bytes), terms);
                    owner()->note_send(done.gathered);
                } else {
                    held.matching.receive(done, key_for(who_.space + 1, which.rank, 0), &peer,
                                          std::move(bytes), terms, refusal(held, &peer));
                }
            });
    }

    error_code run(std::span<const leg> legs, std::span<leg_state> states) noexcept {
        driver& drive = owner()->drive;
        {
            const driver::session held(drive);
            who_.legs = states;
        }
        for (std::size_t index = 0; index < legs.size(); ++index) {
            start_leg(legs[index], states[index]);
        }
        error_code first;
        for (std::size_t index = 0; index < legs.size(); ++index) {
            request_base* const state = &states[index];
            if (!state->done()) {
                drive.wait({&state, 1}, never);
            }
            if (!first) {
                first = verdict(legs[index], *state);
            }
        }
        drive.flush();
        const driver::session held(drive);
        who_.legs = {};
        return first;
    }

    /// A rank that is missing from a collective holds up those that never talk to it, so they are
    /// told. That also ends this step's other legs.
    error_code verdict(const leg& which, const completion& done) noexcept {
        std::size_t expected = 0;
        for (const segment part : which.bytes) {
            expected += part.size;
        }
        if (done.error == error::truncated || (!done.error && done.result.size != expected)) {
            return make_error(error::invalid_argument, "the ranks disagree on a collective: rank ",
                              which.rank, " sent ", done.result.size, " bytes where rank ", rank,
                              " expected ", expected);
        }
        if (done.error && done.error != error::invalid_argument) {
            const driver::session held(owner()->drive);
            if (!who_.broken && !held->refusal()) {
                ranks_.declare_dead(world_rank(which.rank));
            }
            return who_.broken ? who_.broken : done.error;
        }
        return done.error;
    }

    membership& who_;
    roster& ranks_;
};

}  // namespace

error_code check_rank(int rank, int size) noexcept {
    if (rank >= 0 && rank < size) {
        return {};
    }
    return make_error(error::invalid_argument, "there is no rank ", rank, " in a communicator of ",
                      size);
}

std::shared_ptr<group> make_group(std::shared_ptr<job> in, std::vector<peer_entry> members,
                                  int rank) {
    // The handle's pointer to the core shares the membership, so every operation holds that too.
    return std::make_shared<group_state>(
        std::make_shared<membership>(std::move(in), std::move(members), rank), rank);
}

}  // namespace millrace::detail
