#include "protocol/matcher.hpp"

#include "protocol/engine.hpp"
#include "protocol/inbound.hpp"

namespace millrace::detail {
namespace {

using purpose = receive_operation::purpose;

/// The whole of an eager receive into host memory, short of completing it.
inline void copy_out(completion& done, const buffer_list& room, frame_view payload) noexcept {
    room.write(0, payload.data(), std::min(payload.size(), room.size()));
    if (payload.size() > room.size()) {
        done.error = error::truncated;
    }
}

bool awaits_any_rank(const receive_operation& receive) noexcept {
    return receive.key().space != 0 && receive.aim != purpose::discard;
}

}  // namespace

void matcher::receive(completion& done, const match_key& wanted, connection* from,
                      buffer_list&& room, const conditions& how, const error_code& refusal) {
    arrival* message = unmatched_.find(wanted);
    // Once the context is going, nothing would drive the GPU.
    if (message != nullptr && !(owner_.refusal() && (!room.on_host() || how.stream))) {
        accept(done, *message, std::move(room), how);
    } else if (refusal) {
        owner_.completions.complete(done, refusal);
    } else {
        room.hold(owner_.cache);
        post(std::make_unique<receive_operation>(done, std::move(room), owner_, wanted, from), how);
    }
}

void matcher::receive(completion& done, arrival::pointer& message, buffer_list&& room,
                      const conditions& how) {
    const bool needs_progress = !message->is_eager() || !room.on_host() || how.stream;
    if ((message->flags & arrival::lost) != 0 || (needs_progress && owner_.refusal())) {
        const error_code& why = message->from.ending();
        done.result = message->describe();
        owner_.completions.complete(done, why ? why : error::closed);
        inbox& from = message->from.in;
        from.discard(std::move(message));
        return;
    }
    accept(done, *message, std::move(room), how);
    static_cast<void>(message.release());
}

void matcher::accept(completion& done, arrival& message, buffer_list&& room,
                     const conditions& how) {
    std::unique_ptr<receive_operation> receive;
    if (message.is_eager() && room.on_host() && !how.stream) {
        copy_out(done, room, message.trailer());
    } else {
        room.hold(owner_.cache);
        receive = std::make_unique<receive_operation>(done, std::move(room), owner_, match_key{},
                                                      nullptr);
        receive->fetcher().follow(how.stream);
    }
    if (message.waiting()) {
        unmatched_.remove(message);
    }
    arrival::pointer taken(&message);
    done.result = message.describe();
    ++owner_.messages_received;
    if (receive) {
        done.work = receive.get();
        receive.release()->fetcher().start(std::move(taken));
    } else {
        owner_.completions.complete(done);
    }
}

void matcher::probe(completion& done, const match_key& wanted, connection* from,
                    const conditions& how, const error_code& refusal, purpose aim) {
    if (arrival* message = unmatched_.find(wanted)) {
        done.result = message->describe();
        if (aim == purpose::claim) {
            unmatched_.remove(*message);
            done.object = message;
        } else if (aim == purpose::discard) {
            throw_away(*message);
        }
        owner_.completions.complete(done);
    } else if (refusal) {
        owner_.completions.complete(done, refusal);
    } else {
        auto probe = std::make_unique<receive_operation>(done, buffer_list{}, owner_, wanted, from);
        probe->aim = aim;
        post(std::move(probe), {.deadline = how.deadline});
    }
}

void matcher::throw_away(arrival& waiting) noexcept {
    unmatched_.remove(waiting);
    waiting.from.in.discard(arrival::pointer(&waiting));
}

void matcher::close_space(std::uint32_t space) noexcept {
    open_spaces_.erase(space);
    while (arrival* waiting = unmatched_.any_in(space)) {
        throw_away(*waiting);
    }
}

std::optional<status> matcher::peek(const match_key& wanted) noexcept {
    const arrival* message = unmatched_.find(wanted);
    return message != nullptr ? std::optional(message->describe()) : std::nullopt;
}

inline void matcher::post(std::unique_ptr<receive_operation> receive, const conditions& how) {
    if (how.deadline != never || how.stream || receive->buffer.behind_copies()) {
        impose(*receive, how);
    }
    receive_operation& posted = *receive.release();
    if (posted.peer != nullptr && posted.aim != purpose::discard) {
        post_bound(posted);
        return;
    }
    posted.done.work = &posted;
    posted_.add(posted);
    (posted.peer != nullptr ? posted.peer->in.discards : unbound_).push_back(posted);
    if (awaits_any_rank(posted) && awaiting_ranks_++ == 0) {
        owner_.completions.deadlines_changed = true;  // The pings must start.
    }
}

void matcher::impose(receive_operation& receive, const conditions& how) {
    owner_.completions.begin(receive, how.deadline);
    try {
        if (how.stream || receive.buffer.behind_copies()) {
            receive.fetcher().follow(how.stream);
        }
    } catch (...) {
        owner_.completions.forget(receive.done);
        throw;
    }
}

inline void matcher::unpost(receive_operation& receive) noexcept {
    posted_.remove(receive);
    intrusive_list<operation>::remove(receive);
    if (receive.peer != nullptr) {
        std::exchange(receive.peer, nullptr)->touch();
    } else if (awaits_any_rank(receive) && --awaiting_ranks_ == 0) {
        owner_.completions.deadlines_changed = true;
    }
}

void matcher::withdraw(receive_operation& receive, const error_code& why) noexcept {
    unpost(receive);
    receive.finish(owner_, why);
}

void matcher::on_eager(connection& from, const wire::envelope& to, frame_view payload) {
    receive_operation* receive = posted_.find(key_of(to, from.id()));
    if (receive == nullptr || receive->aim != purpose::receive || receive->moving ||
        !receive->buffer.on_host()) {
        on_arrival(arrival::eager(from, to, payload));
        return;
    }
    // Destroying it is enough to take the oldest receive out of its lists, and `from` is awake.
    if (receive->sequence != 0 || receive->peer == nullptr) {
        unpost(*receive);
    }
    completion& done = receive->done;
    done.result = from.describe(to, payload.size(), protocol::eager);
    copy_out(done, receive->buffer, payload);
    delete receive;
    owner_.completions.complete(done);
    ++owner_.messages_received;
    from.in.on_consumed(payload.size());
}

void matcher::on_arrival(arrival::pointer message) {
    receive_operation* receive = posted_.find(message->key());
    while (receive != nullptr && receive->aim == purpose::peek) {
        receive->done.result = message->describe();
        withdraw(*receive, {});
        receive = posted_.find(message->key());
    }
    inbox& from = message->from.in;
    const std::uint32_t space = message->to.space;
    if (receive == nullptr && (space == 0 || open_spaces_.contains(space))) {
        unmatched_.add(*message);
        from.track(*message.release());
        return;
    }
    if (receive == nullptr || receive->aim == purpose::discard) {
        if (receive != nullptr) {
            receive->done.result = message->describe();
            withdraw(*receive, {});
        }
        from.track(*message);
        from.discard(std::move(message));
        return;
    }
    inbound* fetcher = receive->aim == purpose::claim ? nullptr : &receive->fetcher();
    unpost(*receive);
    from.track(*message);
    receive->done.result = message->describe();
    if (fetcher != nullptr) {
        ++owner_.messages_received;
        fetcher->start(std::move(message));
    } else {
        receive->done.object = message.release();
        receive->finish(owner_, {});
    }
}

}  // namespace millrace::detail
