#include <stdexcept>

#include "gpu.hpp"

namespace millrace::bench::gpu {
namespace {

[[noreturn]] void refuse() {
    throw std::runtime_error("this program was built without CUDA (MILLRACE_WITH_CUDA is off)");
}

}  // namespace

void open(std::size_t /*device*/) {
    refuse();
}

std::shared_ptr<void> allocate_device(std::size_t /*size*/) {
    refuse();
}

std::shared_ptr<void> allocate_pooled(std::size_t /*size*/) {
    refuse();
}

std::shared_ptr<void> allocate_vmm(std::size_t /*size*/) {
    refuse();
}

std::shared_ptr<void> allocate_pinned(std::size_t /*size*/) {
    refuse();
}

std::shared_ptr<void> pin(void* /*data*/, std::size_t /*size*/) {
    refuse();
}

void start_copy(void* /*to*/, const void* /*from*/, std::size_t /*size*/) {
    refuse();
}

void finish_copies() {
    refuse();
}

void keep_busy(const std::stop_token& /*stop*/, std::atomic<std::uint64_t>& /*kernels*/) {
    refuse();
}

}  // namespace millrace::bench::gpu
