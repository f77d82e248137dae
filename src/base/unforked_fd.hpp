#pragma once

#include <concepts>

#include "base/forks.hpp"
#include "base/intrusive_list.hpp"
#include "base/unique_fd.hpp"

namespace millrace::detail {

/// Owns a descriptor that is closed in the child of a `fork`. A child that kept it would hold a
/// port open, or hide the death of this process from the other end.
class unforked_fd : public list_hook<> {
public:
    unforked_fd() = default;
    unforked_fd(unique_fd opened) noexcept  // NOLINT(*-explicit-*)
        : unforked_fd([&opened] { return opened.release(); }) {}

    /// Takes what `open` returns, leaving no moment at which another thread's fork could miss it.
    template <std::invocable Open>
    explicit unforked_fd(Open open) noexcept {
        intrusive_list<unforked_fd>& others = all();
        const std::scoped_lock lock(process_mutex());
        fd_.reset(open());
        others.push_back(*this);
    }

    unforked_fd(unforked_fd&& other) noexcept
        : unforked_fd([&other] { return other.fd_.release(); }) {}
    unforked_fd(const unforked_fd&) = delete;
    unforked_fd& operator=(unforked_fd&& other) noexcept;
    unforked_fd& operator=(const unforked_fd&) = delete;
    ~unforked_fd() { reset(); }

    explicit operator bool() const noexcept { return fd_.get() >= 0; }
    [[nodiscard]] int get() const noexcept { return fd_.get(); }

    void reset() noexcept {
        close_with([](int fd) { ::close(fd); });
    }

    /// For a descriptor that another library must close.
    template <std::invocable<int> Close>
    void close_with(Close close) noexcept {
        const std::scoped_lock lock(process_mutex());
        unlink();
        if (fd_) {
            close(fd_.release());
        }
    }

private:
    static intrusive_list<unforked_fd>& all() noexcept;

    unique_fd fd_;
};

}  // namespace millrace::detail
