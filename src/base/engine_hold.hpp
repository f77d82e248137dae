#pragma once

#include "base/assertion.hpp"

namespace millrace::detail {

/// Whether this thread holds an engine. While it does, nothing may wait or run the user's code, so
/// what it logs is kept back.
class engine_hold {
public:
    static void begin() noexcept { state += one_hold; }

    static void end() noexcept {
        MILLRACE_ASSERT(held());
        state -= one_hold;
        if (state == lines_kept) [[unlikely]] {
            state = 0;
            write_kept_lines();
        }
    }

    static bool held() noexcept { return state >= one_hold; }
    static void note_kept_line() noexcept { state |= lines_kept; }

private:
    static constexpr unsigned lines_kept = 1;
    static constexpr unsigned one_hold = 2;

    static void write_kept_lines() noexcept;  // In log.cpp.

    [[gnu::tls_model("initial-exec")]] static inline constinit thread_local unsigned state = 0;
};

}  // namespace millrace::detail
