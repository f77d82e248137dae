#pragma once

#include <map>

#include "protocol/open_grant.hpp"

namespace millrace::detail {

/// What this side of a connection has granted, and the requests that it is serving.
class grant_table {
public:
    explicit grant_table(connection& of) noexcept : peer_(of) {}

    /// With `pins` the peer's NIC may reach the pool by itself.
    void add(std::uint64_t id, buffer_list&& pool, permission rights, std::vector<pin> pins);

    /// Throws only before it has taken `done`.
    void revoke(operation& done, std::uint64_t id, time_point deadline, time_point now);

    /// Tells the peer of the grants that had to wait for room.
    void pump();

    /// `access`, `indices`, `recall`, or the answer to `revoke`.
    void on_frame(const wire::control& frame, frame_view rest);
    void on_shut() noexcept;

    [[nodiscard]] bool empty() const noexcept { return grants_.empty(); }
    [[nodiscard]] bool serving() const noexcept { return !services_.empty(); }
    [[nodiscard]] bool being_written() const noexcept { return writes_ != 0; }

    // For its grants and services, which these destroy.

    void conclude(std::uint32_t id, wire::verdict outcome) noexcept;
    void erase(const open_grant& ended) noexcept { grants_.erase(ended.id()); }

private:
    void on_access(const wire::control& frame, frame_view rest);
    void answer(std::uint32_t id, wire::verdict outcome) noexcept;

    connection& peer_;
    std::map<std::uint64_t, open_grant> grants_;
    intrusive_list<open_grant> unpublished_;
    std::map<std::uint32_t, service, std::less<>,
             block_allocator<std::pair<const std::uint32_t, service>>>
        services_;
    std::size_t cost_ = 0;
    std::size_t writes_ = 0;
};

}  // namespace millrace::detail
