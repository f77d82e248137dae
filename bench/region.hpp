#pragma once

#include <cstddef>
#include <memory>
#include <millrace/memory.hpp>
#include <span>
#include <vector>

#include "plan.hpp"

namespace millrace::bench {

/// A buffer of one kind of memory, with all its pages present.
class region {
public:
    region(const context& owner, memory_kind kind, std::size_t size);

    void register_with(const context& owner);

    [[nodiscard]] std::byte* data() const { return static_cast<std::byte*>(memory_.get()); }
    [[nodiscard]] std::size_t size() const { return size_; }

    /// Where the CPU writes and reads the contents. For device memory that is a copy, whose first
    /// `size` bytes `upload` and `download` carry across.
    [[nodiscard]] std::span<std::byte> host_view();
    void upload(std::size_t size);
    void download(std::size_t size);

private:
    std::size_t size_;
    std::vector<std::byte> mirror_;
    std::shared_ptr<void> memory_;
    std::shared_ptr<void> pinned_;
    registration registration_;
};

}  // namespace millrace::bench
