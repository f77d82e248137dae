#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.hpp"

namespace millrace::detail {

/// `rank 3`, `ranks 1, 3 and 7`, or the first few and a count of the rest.
inline std::string name_ranks(const std::vector<int>& ranks) {
    constexpr std::size_t most = 16;
    std::string text = ranks.size() == 1 ? "rank " : "ranks ";
    for (std::size_t index = 0; index < ranks.size(); ++index) {
        if (index == most) {
            return concat(text, " and ", ranks.size() - most, " more");
        }
        if (index != 0) {
            text += index + 1 == ranks.size() ? " and " : ", ";
        }
        text += std::to_string(ranks[index]);
    }
    return text;
}

/// Why a job could not start, in the same words under every launcher.
inline std::string absence_of(const std::vector<int>& ranks, std::string_view waited) {
    return concat(name_ranks(ranks), " did not join the job within ", waited,
                  "; MILLRACE_STARTUP_TIMEOUT sets that limit");
}

}  // namespace millrace::detail
