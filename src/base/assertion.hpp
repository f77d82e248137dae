#pragma once

#include <cstdio>
#include <cstdlib>

namespace millrace::detail {

#ifdef MILLRACE_ASSERTIONS
inline constexpr bool assertions = true;
#else
inline constexpr bool assertions = false;
#endif

[[noreturn]] inline void fail_assertion(const char* what, const char* file, int line) noexcept {
    static_cast<void>(std::fprintf(stderr, "%s:%d: millrace assumed %s\n", file, line, what));
    std::abort();
}

}  // namespace millrace::detail

/// Checks an invariant of millrace's own, in the builds that are tested. Whatever a peer or a user
/// can cause is an error code instead.
// NOLINTNEXTLINE(cppcoreguidelines-macro-usage): it quotes its argument.
#define MILLRACE_ASSERT(...)                          \
    (!::millrace::detail::assertions || (__VA_ARGS__) \
         ? void()                                     \
         : ::millrace::detail::fail_assertion(#__VA_ARGS__, __FILE__, __LINE__))
