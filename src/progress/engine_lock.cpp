#include "progress/engine_lock.hpp"

namespace millrace::detail {

void engine_lock::wait_and_take() noexcept {
    ++contenders_;
    back_off_until([this] { return !held_.load(std::memory_order_relaxed) && try_take(); });
    --contenders_;
}

}  // namespace millrace::detail
