#pragma once

#include <optional>
#include <unordered_set>

#include "protocol/connection.hpp"
#include "protocol/match_queues.hpp"

namespace millrace::detail {

/// Pairs messages with receives, and starts the bytes moving when it does.
class matcher {
public:
    explicit matcher(engine& owner) noexcept : owner_(owner) {}
    matcher(const matcher&) = delete;
    matcher& operator=(const matcher&) = delete;
    ~matcher() { unmatched_.drop(nullptr); }

    // For these two, `from` is the endpoint that `wanted` names, if it names one. If nothing that
    // has arrived matches and `refusal` is set, they fail with it instead of waiting. They throw
    // only before they have taken `done`.

    void receive(completion& done, const match_key& wanted, connection* from, buffer_list&& room,
                 const conditions& how, const error_code& refusal);
    void probe(completion& done, const match_key& wanted, connection* from, const conditions& how,
               const error_code& refusal,
               receive_operation::purpose aim = receive_operation::purpose::claim);

    /// Takes a receive that names its endpoint and matches nothing that has arrived.
    void post_bound(receive_operation& receive) noexcept {
        receive.done.work = &receive;
        posted_.add(receive);
        receive.peer->in.receives.push_back(receive);
        receive.peer->touch();
    }

    [[nodiscard]] std::optional<status> peek(const match_key& wanted) noexcept;

    /// Receives a message that a probe claimed. `message` is left alone if this throws.
    void receive(completion& done, arrival::pointer& message, buffer_list&& room,
                 const conditions& how);

    /// Fails a receive that is still posted.
    void withdraw(receive_operation& receive, const error_code& why) noexcept;

    /// Fails the receives that name no endpoint and that `chosen` accepts.
    template <class Predicate>
    void withdraw_unbound(Predicate chosen, const error_code& why) noexcept {
        withdraw_among(unbound_, chosen, why);
    }

    template <class Predicate>
    void withdraw_among(intrusive_list<operation>& posted, Predicate chosen,
                        const error_code& why) noexcept {
        for (operation& each : posted) {
            auto& receive = static_cast<receive_operation&>(each);
            if (chosen(receive)) {
                withdraw(receive, why);
            }
        }
    }

    /// Whether a communicator's receive is posted, which depends on any of its ranks.
    [[nodiscard]] bool awaits_ranks() const noexcept { return awaiting_ranks_ != 0; }

    /// Space zero is always open. A message for any other is thrown away unless that is open.
    void open_space(std::uint32_t space) { open_spaces_.insert(space); }
    void close_space(std::uint32_t space) noexcept;

    void on_eager(connection& from, const wire::envelope& to, frame_view payload);
    void on_arrival(arrival::pointer message);

    [[nodiscard]] unmatched_messages& unmatched() noexcept { return unmatched_; }

private:
    void post(std::unique_ptr<receive_operation> receive, const conditions& how);
    void impose(receive_operation& receive, const conditions& how);
    void unpost(receive_operation& receive) noexcept;
    void throw_away(arrival& waiting) noexcept;
    void accept(completion& done, arrival& message, buffer_list&& room, const conditions& how);

    engine& owner_;
    posted_receives posted_;
    unmatched_messages unmatched_;
    intrusive_list<operation> unbound_;
    std::size_t awaiting_ranks_ = 0;
    std::unordered_set<std::uint32_t> open_spaces_;
};

}  // namespace millrace::detail
