#pragma once

#include <cstddef>

#include "base/intrusive_list.hpp"
#include "base/units.hpp"
#include "protocol/receive_window.hpp"

namespace millrace::detail {

class connection;
struct left_over;

/// Connections that have closed and lost their last handle, with messages that only a receive on
/// the context can still take.
///
/// When they fill their room, senders are held off. But an application that receives on endpoints
/// and never on its context has let these messages go, so there the oldest make way.
class leftovers {
public:
    static constexpr std::size_t room = 32 * mib;

    void keep(connection& closed) noexcept;

    /// It is about to be destroyed.
    void forget(connection& closed) noexcept;

    /// Whether no window may open or grow.
    [[nodiscard]] bool hold_senders_off() const noexcept { return full() && !unwanted(); }

    void on_endpoint_receive() noexcept { endpoints_receive_ = true; }
    void on_context_receive() noexcept {
        if (!context_receives_) [[unlikely]] {
            on_first_context_receive();
        }
    }

private:
    [[nodiscard]] bool full() const noexcept;
    [[nodiscard]] bool unwanted() const noexcept {
        return endpoints_receive_ && !context_receives_;
    }
    void on_first_context_receive() noexcept;

    intrusive_list<connection, left_over> kept_;  ///< Oldest first.
    std::size_t count_ = 0;
    byte_pool messages_{room};
    std::size_t dropped_ = 0;
    bool endpoints_receive_ = false;
    bool context_receives_ = false;
};

}  // namespace millrace::detail
