#pragma once

#include <optional>

#include "base/unique_fd.hpp"
#include "memory/interval_tree.hpp"

namespace millrace::detail {

std::size_t page_size() noexcept;

/// The pages that hold `range`.
inline interval pages_of(interval range) noexcept {
    return {round_down(range.begin, page_size()), round_up(range.end, page_size())};
}

/// Neighbouring mappings (VMAs), from the start of the first to the end of the last.
struct mapping_run {
    interval span;
    bool private_anonymous = false;
};

struct mapping_census {
    std::size_t mappings = 0;
    std::size_t seams = 0;  ///< Where two anonymous mappings that look alike have not merged.
    std::size_t limit = 0;  ///< `vm.max_map_count`.
};

/// Asks the kernel about the mappings of the process that made this object. Thread-safe.
class address_space {
public:
    enum class method : std::uint8_t {
        fastest,  ///< `PROCMAP_QUERY` from Linux 6.11, and before it the text.
        text,     ///< Reads /proc/self/maps.
    };

    explicit address_space(method how = method::fastest);

    /// The mappings that hold `range`. Nothing if part of it is unmapped or /proc is missing.
    [[nodiscard]] std::optional<mapping_run> around(interval range) const;

    /// Slow: it reads every mapping.
    [[nodiscard]] static mapping_census census();

    /// For a forked child, where the descriptor would answer for the parent. Async-signal-safe.
    void close() noexcept { queries_.reset(); }

private:
    unique_fd queries_;
};

}  // namespace millrace::detail
