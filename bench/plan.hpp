#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace millrace::bench {

using seconds = std::chrono::duration<double>;
using clock = std::chrono::steady_clock;

enum class mode : std::uint8_t {
    chunked,
    latency,
    bandwidth,
    bidirectional,
    rate,
    scatter,
    read,
    write
};
enum class memory_kind : std::uint8_t {
    pageable,
    allocated,
    pinned,
    registered,
    device,
    by_hand,
    pooled,
    vmm
};
enum class load : std::uint8_t { none, cores, gpu, both };
enum class api : std::uint8_t { request, callback, coroutine };

/// The sender is the process that was given the plan. It keeps the clock and prints.
enum class role : std::uint8_t { sender, receiver };

/// The names of an enumeration's values, in order. The argument only selects the enumeration.
std::span<const std::string_view> names(mode);
std::span<const std::string_view> names(memory_kind);
std::span<const std::string_view> names(load);
std::span<const std::string_view> names(api);

template <class Enum>
std::string_view name(Enum value) {
    return names(value)[static_cast<std::size_t>(value)];
}

/// @throws usage_error that lists the choices.
std::size_t choose(std::string_view text, std::span<const std::string_view> choices);

template <class Enum>
Enum parse_name(std::string_view text) {
    return static_cast<Enum>(choose(text, names(Enum{})));
}

constexpr bool on_device(memory_kind kind) {
    return kind >= memory_kind::device;
}

constexpr bool needs_cuda(memory_kind kind) {
    return kind != memory_kind::pageable && kind != memory_kind::allocated;
}

/// Whether a round is one pass over a buffer, and not a stream through a ring of buffers.
constexpr bool single_pass(mode kind) {
    return kind == mode::chunked || kind == mode::scatter;
}

struct side_plan {
    memory_kind memory = memory_kind::pageable;
    std::size_t gpu = 0;
    std::optional<std::size_t> core;
};

/// What to measure. An empty list stands for the mode's default.
struct plan {
    bench::mode mode = mode::chunked;
    std::vector<std::size_t> sizes;
    std::vector<std::size_t> chunks;
    std::vector<std::size_t> depths;
    std::vector<std::size_t> blocks;

    side_plan sender;
    side_plan receiver;
    bench::api api = api::request;
    bool register_memory = false;
    bool init_cuda = false;
    std::optional<bool> cache;
    bool both_ways = false;
    load busy = load::none;

    // The rest concerns the sender alone.
    std::optional<seconds> time;
    std::optional<std::size_t> iterations;
    bool baseline = false;

    [[nodiscard]] bool one_sided() const { return mode >= mode::read; }

    /// The mode whose rows it has.
    [[nodiscard]] bench::mode shape() const {
        const bench::mode of_access = blocks.empty() ? mode::bandwidth : mode::scatter;
        return one_sided() ? of_access : mode;
    }

    [[nodiscard]] bool busy_gpu() const { return busy >= load::gpu; }
    [[nodiscard]] bool busy_cores() const { return busy == load::cores || busy == load::both; }

    [[nodiscard]] const side_plan& of(role who) const {
        return who == role::sender ? sender : receiver;
    }
};

/// The setting of one row.
struct trial {
    bench::mode mode = mode::chunked;
    std::size_t size = 0;   ///< The whole buffer in `chunked`, and otherwise one message.
    std::size_t piece = 0;  ///< A chunk, a block, or again one message.
    std::size_t depth = 1;  ///< Messages in flight.
    std::size_t ways = 1;   ///< The directions that stream at once.

    [[nodiscard]] std::size_t pieces() const { return size == 0 ? 1 : (size + piece - 1) / piece; }
};

/// The rows of a plan. In `chunked` the first is the whole message.
/// @throws usage_error for a plan that cannot be run, naming the flag.
std::vector<trial> trials_of(const plan& wanted);

/// How long each row is measured, unless `iterations` is set.
seconds time_per_row(const plan& wanted);

}  // namespace millrace::bench
