#include "api/listener.hpp"

#include <deque>
#include <millrace/listener.hpp>

#include "base/log.hpp"

namespace millrace {
namespace detail {
namespace {

/// Connections that may wait to be accepted.
constexpr std::size_t longest_backlog = 4096;

/// Pairs connections with accepts. The engine guards it.
class backlog final : public core_client {
public:
    virtual ~backlog() = default;

    void accept(engine& held, operation& done, time_point deadline) {
        if (closed_) {
            held.completions().complete(done, error::closed);
        } else if (connections_.empty()) {
            auto waiting = place_in<accept_operation>(done, held);
            held.completions().begin(*waiting, deadline);
            accepts_.push_back(*waiting.release());
        } else {
            connection& first = *connections_.front();
            connections_.pop_front();
            hand_out(held, done, first);
        }
    }

    /// A handshake that has begun is always taken, so the limit applies to those that have not.
    [[nodiscard]] bool full() const noexcept { return connections_.size() >= longest_backlog; }

    void on_connection(engine& held, established made) {
        if (closed_) {
            return;
        }
        connections_.push_back(nullptr);
        try {
            connections_.back() = &held.open();
        } catch (...) {
            connections_.pop_back();
            throw;
        }
        connections_.back()->attach(std::move(made.carrier), made.own, made.peer,
                                    std::move(made.remote_address));
        if (!accepts_.empty()) {
            operation& first = accepts_.front().of();
            held.completions().forget(first);
            std::destroy_at(&accepts_.front());
            accept(held, first, never);
        }
    }

    void on_shutdown() noexcept override {
        closed_ = true;
        unlink();
        while (!accepts_.empty()) {
            accepts_.front().cancel(operation_aborted());
        }
        for (connection* each : connections_) {
            each->abort();
            each->drop_handle();
        }
        connections_.clear();
    }

private:
    struct accept_operation final : pending, list_hook<> {
        accept_operation(operation& result, engine& in) noexcept : pending(result), owner(in) {}

        void cancel(const error_code& why) noexcept override {
            owner.completions().conclude(*this, why);
        }

        engine& owner;
    };

    static void hand_out(engine& held, operation& done, connection& accepted) noexcept {
        // The accept completes ahead of any wildcard receive that its messages match.
        done.object = &accepted;
        held.completions().complete(done);
        accepted.guarded([&] { accepted.in().admit(); });
    }

    bool closed_ = false;
    intrusive_list<accept_operation> accepts_;
    std::deque<connection*> connections_;
};

class listener_state final : public handle {
public:
    using handle::handle;

    void close() noexcept {
        if (!owner()->inherited()) {
            owner()->end_task(task, true);
            const driver::session held(owner()->drive);
            waiting->on_shutdown();
        }
    }

    std::shared_ptr<backlog> waiting = std::make_shared<backlog>();
    core::task_id task{};
    std::string address;
};

}  // namespace

std::shared_ptr<handle> open_listener(const std::shared_ptr<core>& owner, std::string_view address,
                                      error_code& ec) {
    auto state = std::make_shared<listener_state>(owner);
    const auto accepted = [in = owner.get(), waiting = state->waiting](established made) {
        waiting->on_connection(*driver::session(in->drive), std::move(made));
    };
    const auto greet = [in = owner.get(), waiting = state->waiting] {
        const driver::session held(in->drive);
        return waiting->full() ? std::nullopt : std::optional(held->own_greeting());
    };
    state->task = owner->listen(address, owner->limits.key, greet, accepted, state->address, ec);
    if (ec) {
        return nullptr;
    }
    const driver::session held(owner->drive);
    owner->clients.push_back(*state->waiting);
    return state;
}

void start_accept::operator()(handle& state, operation& done, const transfer_options& how) const {
    state.owner()->start(done, how, [&](engine& held, const conditions& terms) {
        static_cast<listener_state&>(state).waiting->accept(held, done, terms.deadline);
    });
}

}  // namespace detail

std::string listener::address() const {
    return state_ ? static_cast<detail::listener_state&>(*state_).address : std::string{};
}

void listener::close() noexcept {
    if (state_) {
        static_cast<detail::listener_state&>(*state_).close();
    }
}

}  // namespace millrace
