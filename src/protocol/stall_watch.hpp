#pragma once

#include <millrace/detail/operation.hpp>

#include "base/intrusive_list.hpp"

namespace millrace::detail {

class connection;
class engine;
struct stalled;

/// Warns, once for a context, when unreceived messages have held a sender up for long.
class stall_watch {
public:
    explicit stall_watch(engine& owner) noexcept : owner_(owner) {}

    /// The sender was refused credit, and its small messages now wait for their receives.
    void begin(connection& sender) noexcept;
    void end(connection& sender) noexcept;

    /// The sender has announced a message.
    void on_announced(connection& sender) noexcept {
        if (&sender == overdue_) [[unlikely]] {
            warn(sender);
        }
    }

    /// Acts on the time, and returns when to call again.
    time_point advance(time_point now) noexcept;

private:
    [[nodiscard]] std::chrono::milliseconds patience() const noexcept;
    void warn(connection& sender) noexcept;

    engine& owner_;
    intrusive_list<connection, stalled> stalled_;  ///< Oldest first. Only that one is timed.
    time_point due_ = never;
    connection* overdue_ = nullptr;  ///< Its time ran out while none of its messages was waiting.
    bool warned_ = false;
};

}  // namespace millrace::detail
