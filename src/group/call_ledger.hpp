#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <millrace/detail/request_state.hpp>
#include <optional>
#include <set>
#include <span>

namespace millrace::detail {

/// Names a communicator on every rank: its first member's world rank, and where that one receives.
struct communicator_id {
    std::uint32_t first_member = 0;
    std::uint32_t space = 0;

    bool operator==(const communicator_id&) const = default;
};

/// Numbers one communicator's collective calls, from 1, and knows from which one on it is broken.
/// Calls before that one still finish, since every rank has done its part in them.
///
/// A call that every rank *refuses*, before sending anything, breaks nothing.
class call_ledger {
public:
    struct failure {
        std::uint64_t call;
        error_code cause;
    };

    explicit call_ledger(communicator_id id) noexcept : id_(id) {}

    [[nodiscard]] communicator_id id() const noexcept { return id_; }
    [[nodiscard]] std::uint64_t current() const noexcept { return current_; }

    /// What the current call fails with, if it must.
    [[nodiscard]] error_code verdict() const noexcept {
        return current_ >= broken_from_ ? cause_ : error_code{};
    }

    void begin_call() noexcept { ++current_; }

    /// These are the current call's messages until the next `end_step`.
    void begin_step(std::span<request_state<status>> legs) noexcept {
        went_ahead_ = current_;
        legs_ = legs;
    }
    void end_step() noexcept { legs_ = {}; }
    [[nodiscard]] bool went_ahead() const noexcept { return went_ahead_ == current_; }

    /// The first cause stands. It ends the step in progress, if that is affected.
    void break_from(const failure& first) noexcept;

    /// Returns whether this is the first rank known to refuse the current call.
    bool refuse();
    void on_refused_elsewhere(const failure& refusal);

    /// Takes a call that another rank refused and this one did not.
    std::optional<failure> take_dispute() noexcept;

private:
    communicator_id id_;
    std::uint64_t current_ = 0;
    std::uint64_t went_ahead_ = 0;  ///< The last call that got as far as a step.
    std::uint64_t broken_from_ = std::numeric_limits<std::uint64_t>::max();
    error_code cause_;
    std::span<request_state<status>> legs_;
    std::set<std::uint64_t> refused_here_;
    std::map<std::uint64_t, error_code> refused_elsewhere_;
};

}  // namespace millrace::detail
