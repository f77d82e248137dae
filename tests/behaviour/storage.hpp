#pragma once

// TEST_GPU is `none` (the default), `simulated` or `real`.
//
// TEST_MEMORY lists pairs of kinds, as in `device:pageable,allocated:device+registered`. A kind is
// `allocated` or a `buffer_kind`. `every` stands for all pairs, and `each` for every kind paired
// with itself and with pageable memory. The default is `pageable:pageable`.

#include <functional>
#include <memory>
#include <millrace/millrace.hpp>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "support/test_memory.hpp"

namespace millrace::test {

struct memory_choice {
    /// Empty for memory from `context::allocate`.
    std::optional<buffer_kind> kind = buffer_kind::pageable;
    bool registered = false;

    static memory_choice allocated() { return {std::nullopt}; }
    [[nodiscard]] std::string name() const;
    [[nodiscard]] memory_hint hint() const;

    friend bool operator==(const memory_choice&, const memory_choice&) = default;
};

struct memory_pair {
    memory_choice of_a;
    memory_choice of_b;
};

/// Also starts the GPU, or skips the program for want of one.
const std::vector<memory_pair>& tested_memory();

/// What the simulated GPU has had to complain of since the last call.
std::string new_gpu_misuses();

/// Memory of one kind, and a way for the CPU to get at its bytes.
class storage {
public:
    using editor = std::function<void(std::span<std::byte>)>;

    storage(const context& owner, memory_choice choice, std::size_t size);

    [[nodiscard]] std::byte* data() const { return bytes_.get(); }
    void drop_registration() { registration_ = {}; }

    /// Lets `change` read and write the bytes.
    void edit(const editor& change) { through_host(change, true); }

    /// The same, where the old contents do not matter.
    void overwrite(const editor& change) { through_host(change, false); }

private:
    void through_host(const editor& change, bool read_first);

    std::size_t size_;
    bool on_host_;
    std::shared_ptr<std::byte> bytes_;
    registration registration_;
};

}  // namespace millrace::test
