#pragma once

#include <map>

#include "protocol/pending_access.hpp"

namespace millrace::detail {

/// A grant that the peer has let this side's NIC reach. Once it is revoked, the peer is told when
/// the last user has let go.
class known_grant {
public:
    known_grant(connection& of, const wire::control& granted, remote_keys keys) noexcept;
    known_grant(const known_grant&) = delete;
    known_grant& operator=(const known_grant&) = delete;
    ~known_grant();

    [[nodiscard]] const remote_keys& keys() const noexcept { return keys_; }
    [[nodiscard]] bool allows(const access_order& order, std::size_t size) const noexcept;
    void add_user(pending_access& user) noexcept { users_.push_back(user); }
    void revoke() noexcept;

private:
    connection& peer_;
    std::uint64_t id_;
    std::size_t size_;
    std::uint8_t rights_;
    bool revoked_ = false;
    remote_keys keys_;
    intrusive_list<pending_access, same_grant> users_;
};

/// The reads and writes that this side of a connection has started.
class access_queue {
public:
    explicit access_queue(connection& of) noexcept : peer_(of) {}

    /// Throws only before it has taken `done`.
    void start(operation& done, access_order&& order, buffer_list&& ours, const conditions& how);

    /// Sends requests, as far as the link and the budget allow. Returns whether any could go.
    bool pump();

    /// `accessed`, `granted` or `revoke`.
    void on_frame(const wire::control& frame, frame_view rest);

    void abort_all(const error_code& why) noexcept;
    void on_shut(const error_code& why) noexcept;
    [[nodiscard]] bool idle() const noexcept { return all_.empty(); }

    // For its operations.

    void line_up(pending_access& access) noexcept;

    /// It no longer waits for its verdict.
    void disown(std::uint32_t id) noexcept { asked_.find(id)->second.access = nullptr; }

private:
    struct ticket {
        std::size_t cost;
        pending_access* access;
    };

    void on_accessed(const wire::control& frame) noexcept;
    void on_granted(const wire::control& frame, frame_view places);

    connection& peer_;
    intrusive_list<pending_access> all_;
    intrusive_list<pending_access, unasked> queue_;
    std::map<std::uint32_t, ticket, std::less<>,
             block_allocator<std::pair<const std::uint32_t, ticket>>>
        asked_;  ///< Until their verdicts.
    std::size_t cost_ = 0;
    std::uint32_t next_id_ = 0;
    std::map<std::uint64_t, std::shared_ptr<known_grant>> known_;
};

}  // namespace millrace::detail
