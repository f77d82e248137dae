#include "api/allocation_count.hpp"

#include <atomic>

#include "rig/sanitizers.hpp"

namespace {

constinit std::atomic<std::size_t> count = 0;

}  // namespace

std::size_t millrace::test::allocation_count() {
    return count;
}

#if !MILLRACE_TEST_SANITIZED
// NOLINTBEGIN(readability-*): these are others' names.
#pragma GCC visibility push(default)
extern "C" {

void* __libc_malloc(std::size_t size);
void* __libc_calloc(std::size_t members, std::size_t size);
void* __libc_realloc(void* block, std::size_t size);
void* __libc_memalign(std::size_t alignment, std::size_t size);

void* malloc(std::size_t size) noexcept {
    ++count;
    return __libc_malloc(size);
}

void* calloc(std::size_t members, std::size_t size) noexcept {
    ++count;
    return __libc_calloc(members, size);
}

void* realloc(void* block, std::size_t size) noexcept {
    ++count;
    return __libc_realloc(block, size);
}

void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
    ++count;
    return __libc_memalign(alignment, size);
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-*)
#endif
