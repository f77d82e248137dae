#include "base/unforked_fd.hpp"

#include <pthread.h>

#include <array>
#include <cstddef>
#include <new>

namespace millrace::detail {

intrusive_list<unforked_fd>& unforked_fd::all() noexcept {
    // Never destroyed, since a context may be a static that outlives it.
    alignas(list_hook<>) static std::array<std::byte, sizeof(intrusive_list<unforked_fd>)> room;
    static auto* const only = new (room.data()) intrusive_list<unforked_fd>;
    [[maybe_unused]] static const int handled = pthread_atfork(nullptr, nullptr, [] {
        while (!only->empty()) {
            only->pop_front().fd_.reset();
        }
    });
    return *only;
}

unforked_fd& unforked_fd::operator=(unforked_fd&& other) noexcept {
    intrusive_list<unforked_fd>& others = all();
    const std::scoped_lock lock(process_mutex());
    fd_ = std::move(other.fd_);
    unlink();
    others.push_back(*this);
    return *this;
}

}  // namespace millrace::detail
