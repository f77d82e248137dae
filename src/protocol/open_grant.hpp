#pragma once

#include <optional>

#include "mover/nic_grant.hpp"
#include "protocol/pending.hpp"
#include "protocol/service.hpp"

namespace millrace::detail {

class connection;

/// One grant at its owner, until the peer can no longer touch the memory.
///
/// Its own deadline is the peer's grace to answer a revocation.
// NOLINTNEXTLINE(*-multiple-inheritance)
class open_grant final : private pending, private window_owner, public list_hook<> {
public:
    open_grant(connection& to, std::uint64_t id, buffer_list&& pool, permission rights,
               std::vector<pin> pins) noexcept;
    ~open_grant() override;

    [[nodiscard]] std::uint64_t id() const noexcept { return id_; }
    [[nodiscard]] const buffer_list& pool() const noexcept { return pool_; }
    [[nodiscard]] bool allows(permission way) const noexcept;

    /// Lets the peer's NIC reach it. False if that is to be tried again.
    bool publish();

    void add(service& serving) noexcept { services_.push_back(serving); }

    /// Throws only before it has taken `done`.
    void revoke(operation& done, time_point deadline, time_point now);
    void on_answered() noexcept;
    void on_shut() noexcept;

    /// Destroys it, if it is revoked and out of use.
    void end_if_unused() noexcept;

private:
    enum class stage : std::uint8_t {
        live,
        recalled,   ///< The peer has been told, and its NIC may still be at work.
        unbinding,  ///< This side's NIC has.
        revoked,    ///< Its services may still be ending.
    };

    class waiter;

    void cancel(const error_code& why) noexcept override;
    void on_revoked(window_set& windows) noexcept override;
    void unbind() noexcept;

    connection& peer_;
    std::uint64_t id_;
    buffer_list pool_;
    permission rights_;
    stage stage_ = stage::live;
    operation grace_;
    nic_grant direct_;
    intrusive_list<service> services_;
    intrusive_list<waiter> waiters_;
};

}  // namespace millrace::detail
