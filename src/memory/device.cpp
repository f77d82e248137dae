#include "memory/device.hpp"

#include <atomic>

namespace millrace::detail {
namespace {

std::atomic<device*> substitute{nullptr};

}  // namespace

void substitute_device(device* replacement) noexcept {
    substitute = replacement;
}

device* substituted_device() noexcept {
    return substitute;
}

}  // namespace millrace::detail
