#pragma once

#include <atomic>
#include <mutex>

namespace millrace::detail {

/// Guards the small tables that belong to the whole process. It is held across a `fork`, so a child
/// finds them whole. Nothing else is locked, and no error is made or logged, while holding it.
std::mutex& process_mutex() noexcept;

/// Remembers which process made an object.
class process_stamp {
public:
    process_stamp() noexcept;

    /// Whether this process is a fork of that one.
    [[nodiscard]] bool inherited() const noexcept {
        // Relaxed: it changes only in a new child, while that has one thread.
        return forks.load(std::memory_order_relaxed) != generation_;
    }

private:
    static std::atomic<unsigned> forks;

    unsigned generation_ = 0;
};

}  // namespace millrace::detail
