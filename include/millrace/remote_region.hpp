#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace millrace {

namespace detail {
struct region_access;
}

/// What a grant lets its peer do.
enum class permission : std::uint8_t { read = 1, write = 2, read_write = 3 };

/// Names bytes that a peer has granted. Send it in any message: it means something only on the
/// endpoint that it was granted to. It is empty by default.
class remote_region {
public:
    [[nodiscard]] constexpr std::size_t size() const noexcept { return size_; }

    /// `size` bytes from `offset`. It checks nothing: the operation does.
    [[nodiscard]] constexpr remote_region slice(std::size_t offset,
                                                std::size_t size) const noexcept {
        remote_region part = *this;
        part.offset_ = offset > UINT64_MAX - offset_ ? UINT64_MAX : offset_ + offset;
        part.size_ = size;
        return part;
    }

    friend bool operator==(const remote_region&, const remote_region&) = default;

private:
    friend struct detail::region_access;

    std::uint64_t grant_ = 0;
    std::uint64_t offset_ = 0;
    std::uint64_t size_ = 0;
};

static_assert(std::is_trivially_copyable_v<remote_region>);

}  // namespace millrace
