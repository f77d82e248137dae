#include "group/group_state.hpp"

#include <algorithm>
#include <tuple>

#include "group/collective_call.hpp"
#include "group/collective_runner.hpp"
#include "group/spaces.hpp"

namespace millrace::detail {
namespace {

/// Past this the copy outweighs what `try_send` and `try_post` save, and a refusal grows likely.
constexpr std::size_t largest_tried = 8 * kib;

class group_state final : public group {
public:
    group_state(const std::shared_ptr<membership>& who, int own_rank)
        : group({who, who->of->owner.get()}),
          who_(*who),
          ranks_(*who->of->ranks),
          calls_(*who, own_rank) {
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
        if (!may_try(data)) {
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
        if (!may_try({room, bytes})) {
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

    error_code death_of(int from) noexcept override {
        if (!is_source(from) || owner()->inherited()) {
            return {};
        }
        const driver::session held(owner()->drive);
        if (from == any_rank) {
            return who_.loss();
        }
        const int member = world_rank(from);
        return std::ranges::count(ranks_.dead(), member) != 0 ? roster::death_of(member)
                                                              : error_code{};
    }

    void discard(int from, match tags) override {
        if (!is_source(from)) {
            throw_error(no_such_source(from));
        }
        owner()->start_unattended([&](engine& held, completion& done) {
            connection* peer = sender(from);
            held.matching.probe(done, key(from, tags), peer, {},
                                peer != nullptr ? refusal(held, peer) : held.refusal(),
                                receive_operation::purpose::discard);
        });
    }

    error_code begin_call(collective kind, int root) noexcept override {
        return calls_.begin_call(kind, root);
    }
    void end_call(const error_code& outcome) noexcept override { calls_.end_call(outcome, false); }
    void refuse_call(const char* cause) noexcept override {
        calls_.end_call(make_error(error::invalid_argument, cause), true);
    }
    error_code exchange(std::span<const leg> legs) noexcept override {
        return calls_.exchange(legs);
    }

    std::shared_ptr<group> split(int color, int key, error_code& ec) override {
        std::shared_ptr<group> made;
        ec = collective_call(*this, collective::split, 0, [&] {
            error_code failure;
            made = gather_and_split(color, key, failure);
            return failure;
        });
        return made;
    }

private:
    std::shared_ptr<group> gather_and_split(int color, int key, error_code& ec) {
        struct choice {
            int color;
            int key;
            int rank;
            std::uint32_t space;
        };
        std::vector<choice> all(size);
        const std::uint32_t space = new_spaces(*owner());
        choice& own = all[rank] = {color, key, rank, space};
        ec = allgather({reinterpret_cast<std::byte*>(&own), sizeof own},
                       {reinterpret_cast<std::byte*>(all.data()), all.size() * sizeof own});
        if (ec || color < 0) {
            close_spaces(*driver::session(owner()->drive), space);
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

    /// Pinned memory is left out: a receive would have to remember its kind.
    [[nodiscard]] bool may_try(segment bytes) const noexcept {
        device* const gpu = owner()->gpu;
        return bytes.size <= largest_tried && !owner()->inherited() &&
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
        return peer != nullptr ? peer->ending() : who_.loss();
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

    membership& who_;
    roster& ranks_;
    collective_runner calls_;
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
