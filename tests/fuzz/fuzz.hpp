#pragma once

#include <cstddef>
#include <cstdint>

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);

namespace millrace::test {

/// Makes a broken property a finding.
inline void must_hold(bool property) {
    if (!property) {
        __builtin_trap();
    }
}

}  // namespace millrace::test
