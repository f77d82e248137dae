#pragma once

#include <millrace/detail/group.hpp>

#include "group/membership.hpp"

namespace millrace::detail {

/// Runs one rank's part in a communicator's collective calls, one at a time.
///
/// Each message is tagged with its call's number, kind and root. A receive takes its partner's next
/// message whatever that is, so ranks that disagree fail instead of waiting for each other.
class collective_runner {
public:
    collective_runner(membership& who, int own_rank) noexcept
        : who_(who), core_(*who.of->owner), ranks_(*who.of->ranks), rank_(own_rank) {}

    // As in `group`.
    error_code begin_call(collective kind, int root) noexcept;
    void end_call(const error_code& outcome, bool may_refuse) noexcept;
    error_code exchange(std::span<const leg> legs) noexcept;

private:
    using leg_state = request_state<status>;

    error_code run(std::span<const leg> legs, std::span<leg_state> states,
                   std::span<request_base*> pending) noexcept;
    void start(const leg& which, operation& done) noexcept;
    [[nodiscard]] error_code fault_of(const leg& which, const operation& done) const noexcept;
    error_code fail(const leg& which, const error_code& fault) noexcept;

    membership& who_;
    core& core_;
    roster& ranks_;
    int rank_;
    int depth_ = 0;
    std::uint64_t tag_ = 0;
};

}  // namespace millrace::detail
