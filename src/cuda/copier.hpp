#pragma once

#include "memory/device.hpp"

namespace millrace::detail::cuda {

std::unique_ptr<copier> make_copier(waker& wake);

}  // namespace millrace::detail::cuda
