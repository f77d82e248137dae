#include <millrace/endpoint.hpp>

#include "api/core.hpp"

namespace millrace {
namespace detail {
namespace {

void drop_handle(core& owner, connection& peer) noexcept {
    if (!owner.inherited()) {
        const driver::session held(owner.drive);
        peer.drop_handle();
    }
}

/// One counted handle on a connection, shared by the copies of an `endpoint`.
class endpoint_state final : public channel {
public:
    endpoint_state(std::shared_ptr<core> in, connection& of) noexcept
        : channel(std::move(in)), peer(of) {}
    endpoint_state(const endpoint_state&) = delete;
    endpoint_state& operator=(const endpoint_state&) = delete;
    ~endpoint_state() override { drop_handle(*owner(), peer); }

    void send(completion& done, int /*rank*/, std::uint64_t tag, segments data,
              const transfer_options& how) override {
        core& in = *owner();
        in.start(done, data, how,
                 [&](engine& /*held*/, buffer_list&& bytes, const conditions& terms) {
                     peer.send(done, 0, any_rank, tag, std::move(bytes), terms);
                     in.note_send(done.gathered);
                 });
    }

    void receive(completion& done, int /*rank*/, match tags, segments room,
                 const transfer_options& how) override {
        owner()->start(done, room, how,
                       [&](engine& held, buffer_list&& bytes, const conditions& terms) {
                           held.matching.receive(done, key(held, tags), &peer, std::move(bytes),
                                                 terms, refusal(held));
                       });
    }

    void probe(completion& done, int /*rank*/, match tags, const transfer_options& how) override {
        owner()->start(done, how, [&](engine& held, const conditions& terms) {
            held.matching.probe(done, key(held, tags), &peer, terms, refusal(held));
        });
    }

    std::optional<status> peek(int /*rank*/, match tags) override {
        return owner()->peek([&](engine& held) {
            peer.touch();
            return held.matching.peek(key(held, tags));
        });
    }

    void discard(int /*rank*/, match tags) override {
        owner()->start_unattended([&](engine& held, completion& done) {
            held.matching.probe(done, key(held, tags), &peer, {}, refusal(held),
                                receive_operation::purpose::discard);
        });
    }

    void wait_closed(completion& done, const transfer_options& how, bool closes) {
        owner()->start(done, how, [&](engine& /*held*/, const conditions& terms) {
            peer.wait_closed(done, terms.deadline, closes);
        });
    }

    connection& peer;

private:
    [[nodiscard]] match_key key(engine& held, match tags) const noexcept {
        held.left_behind.on_endpoint_receive();
        return key_for(0, static_cast<std::uint64_t>(peer.id()), tags);
    }

    [[nodiscard]] const error_code& refusal(const engine& held) const noexcept {
        return held.refusal() ? held.refusal() : peer.ending();
    }
};

connection& connection_of(channel& state) noexcept {
    return static_cast<endpoint_state&>(state).peer;
}

}  // namespace

void start_close::operator()(channel& state, completion& done, const transfer_options& how) const {
    static_cast<endpoint_state&>(state).wait_closed(done, how, true);
}

void start_wait_closed::operator()(channel& state, completion& done,
                                   const transfer_options& how) const {
    static_cast<endpoint_state&>(state).wait_closed(done, how, false);
}

endpoint result_of<endpoint>::take(completion& done, const std::shared_ptr<core>& owner) noexcept {
    endpoint made;
    if (auto* peer = static_cast<connection*>(std::exchange(done.object, nullptr))) {
        try {
            made.state_ = std::make_shared<endpoint_state>(owner, *peer);
        } catch (const std::bad_alloc&) {
            drop_handle(*owner, *peer);
            done.error = error::out_of_resources;
        }
    }
    return made;
}

}  // namespace detail

// The id, address and transport of an endpoint's connection never change, so they need no lock.

endpoint_id endpoint::id() const noexcept {
    return state_ ? detail::connection_of(*state_).id() : endpoint_id{};
}

std::string endpoint::remote_address() const {
    return state_ ? detail::connection_of(*state_).remote_address() : std::string{};
}

transport endpoint::transport() const noexcept {
    return state_ ? detail::connection_of(*state_).traits().transport : millrace::transport{};
}

void endpoint::abort() const noexcept {
    if (state_ && !state_->owner()->inherited()) {
        const detail::driver::session held(state_->owner()->drive);
        detail::connection_of(*state_).abort();
    }
}

}  // namespace millrace
