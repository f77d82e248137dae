#pragma once

#include "memory/device.hpp"

namespace millrace::detail {

/// The CUDA driver, loaded once and never initialised by millrace. Null where the machine has no
/// driver or the build has no CUDA.
device* cuda_device() noexcept;

}  // namespace millrace::detail
