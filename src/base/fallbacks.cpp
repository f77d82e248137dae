#include "base/fallbacks.hpp"

#include "base/log.hpp"

namespace millrace::detail {

void fallback_log::note(std::string_view reason, std::string_view particulars) noexcept {
    try {
        const std::scoped_lock lock(mutex_);
        if (const auto known = uses_.find(reason); known != uses_.end()) {
            ++known->second;
            return;
        }
        uses_.emplace(reason, 1);
    } catch (const std::exception&) {
        return;
    }
    log(log_level::info, reason, particulars.empty() ? "" : ": ", particulars);
}

std::vector<fallback> fallback_log::list() const {
    const std::scoped_lock lock(mutex_);
    std::vector<fallback> all;
    all.reserve(uses_.size());
    for (const auto& [reason, uses] : uses_) {
        all.push_back({reason, uses});
    }
    return all;
}

}  // namespace millrace::detail
