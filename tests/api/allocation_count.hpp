#pragma once

#include <cstddef>

namespace millrace::test {

/// Heap allocations so far, by every thread. It counts below `operator new`, which Asio bypasses.
std::size_t allocation_count();

}  // namespace millrace::test
