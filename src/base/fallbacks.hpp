#pragma once

#include <map>
#include <millrace/statistics.hpp>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

namespace millrace::detail {

/// Counts one context's slower paths by reason, and logs each reason once. Thread-safe.
class fallback_log {
public:
    /// `reason` says what happens instead and why, in words that do not vary between uses.
    /// `particulars`, which may, is only logged.
    void note(std::string_view reason, std::string_view particulars = {}) noexcept;

    [[nodiscard]] std::vector<fallback> list() const;

private:
    mutable std::mutex mutex_;
    std::map<std::string, std::uint64_t, std::less<>> uses_;
};

}  // namespace millrace::detail
