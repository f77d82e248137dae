#include "progress/engine_lock.hpp"

#include <chrono>
#include <thread>

#include "base/spin.hpp"

namespace millrace::detail {

void engine_lock::wait_and_take() noexcept {
    ++contenders_;
    // The holder does a bounded amount of work, so a long wait means that it has lost its core.
    for (unsigned tries = 0; held_.load(std::memory_order_relaxed) || !try_take(); ++tries) {
        if (tries < 200) {
            cpu_relax();
        } else if (tries < 400) {
            std::this_thread::yield();
        } else {
            std::this_thread::sleep_for(std::chrono::microseconds(50));
        }
    }
    --contenders_;
}

}  // namespace millrace::detail
