#pragma once

#include <cstdint>
#include <vector>

#include "base/blocks.hpp"
#include "base/intrusive_list.hpp"

namespace millrace::detail {

struct window_set;

class window_owner {
public:
    virtual void on_revoked(window_set& windows) noexcept = 0;

protected:
    ~window_owner() = default;
};

/// The windows through which the peer may reach part of a message or a grant. The memory under them
/// stays registered, and the caller waits, until the link has revoked them.
struct window_set : list_hook<> {
    explicit window_set(window_owner& of) noexcept : owner(of) {}

    window_owner& owner;
    std::vector<std::uint16_t, block_allocator<std::uint16_t>> windows;
};

}  // namespace millrace::detail
