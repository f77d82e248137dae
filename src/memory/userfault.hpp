#pragma once

#include <span>
#include <string>

#include "base/unique_fd.hpp"
#include "memory/interval_tree.hpp"

namespace millrace::detail {

/// A userfaultfd that reports unmaps, moves and discards, and never handles a fault. A thread that
/// causes an event sleeps until the event is read.
class userfault {
public:
    /// Opens the descriptor and proves that events and the fence work. Returns why not, or nothing.
    /// That takes a short-lived thread, so the caller blocks signals.
    std::string open();

    /// Async-signal-safe.
    void close() noexcept { fd_.reset(); }

    /// Ends every watch, while other threads may still be using this object. From now on the fence
    /// is shut, `watch` fails and `wait` returns at once.
    void abandon() const noexcept;

    /// Asks for events about whole pages. Returns an errno, or zero.
    [[nodiscard]] int watch(interval pages) const noexcept;

    enum class coverage : std::uint8_t {
        whole,    ///< And every unmap or move of watched memory that has begun has had its event
                  ///< read.
        partial,  ///< Some of the pages are in a mapping that is not watched.
        unknown,  ///< Watched memory is being changed.
    };

    /// Asks whether whole pages are watched. One system call where they are in one mapping.
    [[nodiscard]] coverage fence(interval pages) const noexcept;

    /// Whether an event can be read, or the descriptor has failed. -1 waits for ever.
    [[nodiscard]] bool wait(int milliseconds) const noexcept;

    static constexpr std::size_t batch_size = 16;

    /// Reads events, without waiting, as the ranges that lose their pages. Returns how many, or -1
    /// once the descriptor is no longer usable.
    [[nodiscard]] int read(std::span<interval, batch_size> changed) const noexcept;

private:
    [[nodiscard]] bool passes_self_test();

    unique_fd fd_;
};

}  // namespace millrace::detail
