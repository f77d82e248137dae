#pragma once

#include "memory/device.hpp"

namespace millrace::detail::cuda {

struct finished_job {
    device_job* job;
    error_code ec;
};

std::unique_ptr<copier> make_copier(waker& wake);

}  // namespace millrace::detail::cuda
