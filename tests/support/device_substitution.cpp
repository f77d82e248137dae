#include <atomic>

#include "support/simulated_device.hpp"

namespace millrace::test {
namespace {

std::atomic<detail::device*> substitute{nullptr};

}  // namespace

// The names that the linker's --wrap gives `detail::cuda_device`, and its callers.
detail::device* real_cuda_device() noexcept asm("__real_" MILLRACE_CUDA_DEVICE_SYMBOL);
detail::device* wrapped_cuda_device() noexcept asm("__wrap_" MILLRACE_CUDA_DEVICE_SYMBOL);

detail::device* wrapped_cuda_device() noexcept {
    detail::device* const chosen = substitute;
    return chosen != nullptr ? chosen : real_cuda_device();
}

device_substitution::device_substitution(detail::device& replacement) noexcept
    : previous_(substitute.exchange(&replacement)) {}

device_substitution::~device_substitution() {
    substitute = previous_;
}

}  // namespace millrace::test
