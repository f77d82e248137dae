#include "cuda/cuda.hpp"

millrace::detail::device* millrace::detail::cuda_device() noexcept {
    return nullptr;
}
