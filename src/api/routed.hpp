#pragma once

#include <millrace/detail/request_state.hpp>

#include "api/core.hpp"

// How every send and receive enters the engine: on the spot where that is possible, and otherwise
// by building its state. An endpoint, a context and a communicator differ only in their routes.
// `whom` means something only to the last.

namespace millrace::detail {

/// Where a send goes.
struct destination {
    connection* peer = nullptr;
    std::uint32_t space = 0;
    int member = -1;  ///< The sender's own number in that space.
};

/// `Self` has `selector select(engine&, int whom, match)`.
template <class Self, class Base>
class routed_mailbox : public Base {
public:
    using Base::Base;

    void receive(operation& done, int whom, match tags, segments room,
                 const transfer_options& how) final {
        core& in = *this->owner();
        if (!self().is_source(whom) || how.timeout || how.abort_after || !in.is_plain(room, how))
            [[unlikely]] {
            receive_in_full(done, whom, tags, room, how);
            return;
        }
        try {
            const driver::session held(in.drive);
            held->matching().receive(done, self().select(*held, whom, tags), room[0]);
        } catch (const std::bad_alloc&) {
            core::reject(done, error::out_of_resources);
        }
    }

    void receive(operation& done, int whom, match tags, const segment_blocks& room,
                 const transfer_options& how) final {
        receive_in_full(done, whom, tags, room, how);
    }

    void probe(operation& done, int whom, match tags, const transfer_options& how) final {
        look(done, whom, tags, how, matcher::purpose::claim);
    }

    std::optional<status> peek(int whom, match tags) final {
        demand_source(whom);
        return this->owner()->peek([&](engine& held) {
            const selector wanted = self().select_to_peek(held, whom, tags);
            if (wanted.peer != nullptr) {
                wanted.peer->touch();
            }
            return held.matching().peek(wanted.key);
        });
    }

    void discard(int whom, match tags) final {
        demand_source(whom);
        this->owner()->start_unattended([&](engine& held, operation& done) {
            selector wanted = self().select(held, whom, tags);
            wanted.refusal = nullptr;  // The living may still send what it is for.
            held.matching().probe(done, wanted, never, matcher::purpose::discard);
        });
    }

    // What `Self` may hide.

    static bool is_source(int /*whom*/) noexcept { return true; }
    static error_code no_such_source(int /*whom*/) noexcept { return {}; }
    selector select_to_peek(engine& held, int whom, match tags) {
        return self().select(held, whom, tags);
    }

protected:
    Self& self() noexcept { return static_cast<Self&>(*this); }

    void look(operation& done, int whom, match tags, const transfer_options& how,
              matcher::purpose aim) {
        if (admits(done, whom)) {
            this->owner()->start(done, how, [&](engine& held, const conditions& terms) {
                held.matching().probe(done, self().select(held, whom, tags), terms.deadline, aim);
            });
        }
    }

private:
    template <class List>
    [[gnu::noinline]] void receive_in_full(operation& done, int whom, match tags, List room,
                                           const transfer_options& how) {
        if (admits(done, whom)) {
            this->owner()->start(done, room, how,
                                 [&](engine& held, buffer_list&& bytes, const conditions& terms) {
                                     held.matching().receive(done, self().select(held, whom, tags),
                                                             std::move(bytes), terms);
                                 });
        }
    }

    bool admits(operation& done, int whom) noexcept {
        if (!self().is_source(whom)) {
            core::reject(done, self().no_such_source(whom));
        }
        return self().is_source(whom);
    }

    void demand_source(int whom) {
        if (!self().is_source(whom)) {
            throw_error(self().no_such_source(whom));
        }
    }
};

/// `Self` also has `destination known(int whom)`, whose `peer` may be null, and `reach`, which
/// makes it.
template <class Self, class Base>
class routed_channel : public routed_mailbox<Self, Base> {
public:
    using routed_mailbox<Self, Base>::routed_mailbox;

    bool try_send(int whom, std::uint64_t tag, segment data, status* result) noexcept final {
        if (!this->self().is_destination(whom) ||
            !this->owner()->is_plain(data, memory_hint::unknown)) {
            return false;
        }
        const driver::session held(this->owner()->drive);
        return send_on_the_spot(*held, whom, tag, data, result) != lane::outcome::refused;
    }

    void send(operation& done, int whom, std::uint64_t tag, segments data,
              const transfer_options& how) final {
        if (this->self().is_destination(whom) && !how.synchronous &&
            this->owner()->is_plain(data, how)) [[likely]] {
            const driver::session held(this->owner()->drive);
            const lane::outcome sent = send_on_the_spot(*held, whom, tag, data[0], &done.result);
            if (sent != lane::outcome::refused) [[likely]] {
                done.gathered = sent == lane::outcome::gathered;
                held->completions().complete(done);
                return;
            }
        }
        send_in_full(done, whom, tag, data, how);
    }

    void send(operation& done, int whom, std::uint64_t tag, const segment_blocks& data,
              const transfer_options& how) final {
        send_in_full(done, whom, tag, data, how);
    }

    static bool is_destination(int /*whom*/) noexcept { return true; }

private:
    [[gnu::always_inline]] lane::outcome send_on_the_spot(engine& held, int whom, std::uint64_t tag,
                                                          segment data, status* result) noexcept {
        const auto [peer, space, member] = this->self().known(whom);
        const auto envelope = wire::envelope::of(wire::type::eager, space, member, tag);
        const lane::outcome sent =
            peer != nullptr ? held.try_send(*peer, envelope, data) : lane::outcome::refused;
        if (sent != lane::outcome::refused && result != nullptr) {
            *result = peer->describe(envelope, data.size, protocol::eager);
        }
        return sent;
    }

    template <class List>
    [[gnu::noinline]] void send_in_full(operation& done, int whom, std::uint64_t tag, List data,
                                        const transfer_options& how) {
        if (!this->self().is_destination(whom)) {
            core::reject(done, this->self().no_such_source(whom));
            return;
        }
        this->owner()->start(done, data, how,
                             [&](engine& /*held*/, buffer_list&& bytes, const conditions& terms) {
                                 const auto [peer, space, member] = this->self().reach(whom);
                                 peer->send(done, space, member, tag, std::move(bytes), terms);
                             });
    }
};

}  // namespace millrace::detail
