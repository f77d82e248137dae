#include "base/forks.hpp"

#include <pthread.h>

namespace millrace::detail {

std::mutex& process_mutex() noexcept {
    static constinit std::mutex only;
    constexpr auto unlock = [] { only.unlock(); };
    [[maybe_unused]] static const int handled = pthread_atfork([] { only.lock(); }, unlock, unlock);
    return only;
}

constinit std::atomic<unsigned> process_stamp::forks{0};

process_stamp::process_stamp() noexcept {
    [[maybe_unused]] static const int handled = pthread_atfork(nullptr, nullptr, [] { ++forks; });
    generation_ = forks;
}

}  // namespace millrace::detail
