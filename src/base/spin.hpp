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

/// Starts taking a cache line from the other cores, for a write that is to come.
inline void prefetch_to_write(const void* line) noexcept {
#if defined(__x86_64__)
    // The builtin gives a plain prefetch unless the whole build assumes this instruction.
    asm("prefetchw %0" : : "m"(*static_cast<const char*>(line)));
#else
    __builtin_prefetch(line, 1);
#endif
}

}  // namespace millrace::detail
