#include "memory/own_memory.hpp"

#include <pthread.h>
#include <unistd.h>

#include <fstream>
#include <iterator>
#include <sstream>

#include "memory/interval_tree.hpp"

namespace millrace::detail {
namespace {

interval stack_of_this_thread() noexcept {
    pthread_attr_t attributes;
    void* lowest = nullptr;
    std::size_t size = 0;
    if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstack(&attributes, &lowest, &size);
        pthread_attr_destroy(&attributes);
    }
    return {address_of(lowest), address_of(lowest) + std::max<std::size_t>(size, 1)};
}

std::uintptr_t start_of_heap() noexcept try {
    constexpr int start_brk = 47;  // Its field in proc_pid_stat(5). The second ends with a bracket.
    std::ifstream file("/proc/self/stat");
    const std::string all(std::istreambuf_iterator<char>(file), {});
    std::istringstream fields(all.substr(all.rfind(')') + 1));
    std::string passed;
    for (int field = 3; field < start_brk; ++field) {
        fields >> passed;
    }
    std::uintptr_t start = 0;
    return fields >> start && start != 0 ? start : UINTPTR_MAX;
} catch (const std::exception&) {
    return UINTPTR_MAX;
}

[[gnu::tls_model("initial-exec")]] constinit thread_local interval own_stack;

}  // namespace

bool on_stack_or_heap(const void* address) noexcept {
    static const std::uintptr_t heap = start_of_heap();
    const std::uintptr_t at = address_of(address);
    if (at >= heap && at < address_of(sbrk(0))) {
        return true;
    }
    if (own_stack.size() == 0) [[unlikely]] {
        own_stack = stack_of_this_thread();
    }
    // A fibre's stack is somewhere else, and says nothing about what lies above it.
    const std::uintptr_t frame = address_of(__builtin_frame_address(0));
    return own_stack.begin <= frame && frame <= at && at < own_stack.end;
}

}  // namespace millrace::detail
