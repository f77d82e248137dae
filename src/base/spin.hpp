#pragma once

namespace millrace::detail {

/// Tells the core that this is a busy wait.
inline void cpu_relax() noexcept {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
}

}  // namespace millrace::detail
