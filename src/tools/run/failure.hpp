#pragma once

#include <cerrno>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <system_error>

#include "base/text.hpp"
#include "base/unique_fd.hpp"

namespace millrace::run {

using detail::concat;
using detail::unique_fd;

/// The exit statuses of `env` and `timeout`, which a rank's own are unlikely to be taken for.
inline constexpr int own_failure = 125;
inline constexpr int cannot_execute = 126;
inline constexpr int not_found = 127;

struct failure : std::runtime_error {
    explicit failure(const std::string& why, int exit_status = own_failure)
        : std::runtime_error(why), status(exit_status) {}

    int status;
};

/// Passes on the result of a system call, unless it is negative.
template <class Result>
Result checked(Result result, const char* what) {
    if (result < 0) {
        const int number = errno;
        throw failure(concat("cannot ", what, ": ", std::generic_category().message(number),
                             number == EMFILE ? "; raise the limit with ulimit -n" : ""));
    }
    return result;
}

template <class... Parts>
void say(const Parts&... parts) {
    std::fputs(concat("millrace-run: ", parts..., '\n').c_str(), stderr);
}

}  // namespace millrace::run
