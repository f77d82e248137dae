#pragma once

#include <algorithm>
#include <vector>

#include "memory/registration_cache.hpp"
#include "mover/usage.hpp"

namespace millrace::detail {

/// The registrations under one piece of a buffer.
class pin_set {
public:
    [[nodiscard]] bool empty() const noexcept { return pins_.empty(); }
    [[nodiscard]] bool full() const noexcept { return pins_.size() >= 64; }
    void add(pin&& held) { pins_.push_back(std::move(held)); }

    [[nodiscard]] const pin* covering(segment range) const noexcept {
        const auto found = std::find_if(pins_.rbegin(), pins_.rend(), [range](const pin& held) {
            return interval::of(held.range()).contains(interval::of(range));
        });
        return found != pins_.rend() ? &*found : nullptr;
    }

    /// Counts freshly pinned bytes in `account` for as long as this lives.
    void charge(usage& account, std::size_t bytes) noexcept { fresh_.add(account, bytes); }

private:
    std::vector<pin> pins_;
    usage::share fresh_;
};

}  // namespace millrace::detail
