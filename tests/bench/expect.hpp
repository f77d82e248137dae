#pragma once

#include <string>
#include <string_view>

#include "support/catch.hpp"

namespace millrace::bench {

/// The message of the `Error` that `action` throws, or nothing if it returns.
template <class Error, class Action>
std::string thrown(Action action) {
    try {
        action();
    } catch (const Error& problem) {
        return problem.what();
    }
    return {};
}

/// For use in an assertion, which then shows both texts when it fails.
inline bool mentions(std::string_view text, std::string_view part) {
    UNSCOPED_INFO("looking for \"" << part << "\" in \"" << text << '"');
    return text.find(part) != std::string_view::npos;
}

}  // namespace millrace::bench
