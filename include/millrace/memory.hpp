#pragma once

#include <boost/asio/buffer.hpp>
#include <cstddef>
#include <memory>
#include <utility>

namespace millrace {

class context;

/// Keeps a range registered. The caller keeps the range mapped until this is gone and the
/// operations that use it have completed. It may be freed from then on: where a peer on this host
/// has mapped device memory, the destructor waits for it to let go, which needs no idle GPU, and
/// for 2 s at most. Otherwise it never blocks.
class registration {
public:
    registration() = default;
    registration(registration&&) noexcept = default;
    registration& operator=(registration&&) noexcept = default;
    registration(const registration&) = delete;
    registration& operator=(const registration&) = delete;
    ~registration() = default;

    explicit operator bool() const noexcept { return owner_ != nullptr; }

private:
    friend class context;
    explicit registration(std::shared_ptr<void> owner) noexcept : owner_(std::move(owner)) {}

    std::shared_ptr<void> owner_;
};

/// Zeroed, page-aligned host memory that every link moves by its fastest path. The destructor
/// never blocks: the memory goes once the operations that use it have completed.
class allocation {
public:
    allocation() = default;
    allocation(allocation&&) noexcept = default;
    allocation& operator=(allocation&&) noexcept = default;
    allocation(const allocation&) = delete;
    allocation& operator=(const allocation&) = delete;
    ~allocation() = default;

    explicit operator bool() const noexcept { return owner_ != nullptr; }
    [[nodiscard]] std::byte* data() const noexcept { return owner_ ? data_ : nullptr; }
    [[nodiscard]] std::size_t size() const noexcept { return owner_ ? size_ : 0; }
    [[nodiscard]] boost::asio::mutable_buffer buffer() const noexcept { return {data(), size()}; }

private:
    friend class context;
    allocation(std::shared_ptr<void> owner, std::byte* data, std::size_t size) noexcept
        : owner_(std::move(owner)), data_(data), size_(size) {}

    std::shared_ptr<void> owner_;
    std::byte* data_ = nullptr;
    std::size_t size_ = 0;
};

}  // namespace millrace
