#include "plan.hpp"

#include <algorithm>
#include <cctype>
#include <string>

#include "failure.hpp"
#include "quantity.hpp"
#include "text.hpp"

namespace millrace::bench {
namespace {

using namespace std::string_view_literals;
using list = std::vector<std::size_t>;

constexpr std::size_t most_bytes = std::size_t{1} << 40;
constexpr std::size_t most_in_flight = 100'000;
constexpr std::size_t most_blocks = 10'000'000;

list or_default(const list& given, std::string_view otherwise) {
    return given.empty() ? parse_list(otherwise, parse_size) : given;
}

void require_within(const list& values, std::size_t least, std::size_t most,
                    std::string_view flag) {
    for (const std::size_t value : values) {
        if (value < least || value > most) {
            throw usage_error(concat(flag, ": ", value, " is not from ", least, " to ", most));
        }
    }
}

void refuse_unless(bool applies, bool given, std::string_view flag, mode kind) {
    if (given && !applies) {
        throw usage_error(concat(flag, " does not apply to ", name(kind)));
    }
}

void validate(const plan& wanted) {
    const mode kind = wanted.mode;
    const mode shape = wanted.shape();
    const bool one_way_stream = kind == mode::bandwidth || kind == mode::chunked;
    refuse_unless(kind == mode::chunked, !wanted.chunks.empty(), "--chunk", kind);
    refuse_unless(shape == mode::scatter, !wanted.blocks.empty(), "--blocks", kind);
    refuse_unless(shape != mode::latency && shape != mode::scatter, !wanted.depths.empty(),
                  wanted.one_sided() ? "--depth with --blocks" : "--depth", kind);
    refuse_unless(one_way_stream || wanted.one_sided(), wanted.baseline, "--baseline", kind);
    refuse_unless(one_way_stream || kind == mode::rate, wanted.both_ways, "--both-ways", kind);
    refuse_unless(!wanted.one_sided(),
                  wanted.sender.memory == memory_kind::by_hand ||
                      wanted.receiver.memory == memory_kind::by_hand,
                  "by-hand memory", kind);
    require_within(wanted.sizes, single_pass(shape) ? 1 : 0, most_bytes, "--size");
    require_within(wanted.chunks, 1, most_bytes, "--chunk");
    require_within(wanted.depths, 1, most_in_flight, "--depth");
    require_within(wanted.blocks, 1, most_blocks, "--blocks");
    if (wanted.iterations == 0) {
        throw usage_error("--iterations: at least one is needed");
    }
    if (wanted.time && wanted.time->count() <= 0) {
        throw usage_error("--time: it must be above zero");
    }
}

std::vector<trial> chunked_trials(const plan& wanted) {
    if (wanted.sizes.size() > 1) {
        throw usage_error("--size: chunked takes one size, the whole buffer; sweep with --chunk");
    }
    const std::size_t size = or_default(wanted.sizes, "64M").front();
    if (!wanted.chunks.empty() && wanted.chunks.front() > size) {
        throw usage_error(concat("--chunk: ", format_size(wanted.chunks.front()),
                                 " is larger than the buffer, ", format_size(size), " (--size)"));
    }
    std::vector<trial> rows{{mode::chunked, size, size, 1}};
    for (const std::size_t chunk :
         or_default(wanted.chunks, size > 64 << 10 ? "64K:16M:4" : "1K:16K:4")) {
        if (chunk >= size) {
            continue;
        }
        for (const std::size_t depth : or_default(wanted.depths, "1,2,4,16")) {
            trial row{mode::chunked, size, chunk, depth};
            row.depth = std::min(depth, row.pieces());
            if (row.piece != rows.back().piece || row.depth != rows.back().depth) {
                rows.push_back(row);
            }
        }
    }
    return rows;
}

std::vector<trial> scatter_trials(const plan& wanted) {
    std::vector<trial> rows;
    for (const std::size_t blocks : or_default(wanted.blocks, "20000")) {
        for (const std::size_t block : or_default(wanted.sizes, "16K")) {
            rows.push_back({mode::scatter, blocks * block, block, 1});
        }
    }
    return rows;
}

std::size_t default_depth(mode kind, std::size_t size) {
    if (kind == mode::latency) {
        return 1;
    }
    // Each message in flight has a buffer of its own, so large ones get fewer.
    const std::size_t that_fit = (std::size_t{64} << 20) / std::max<std::size_t>(size, 1);
    return std::clamp<std::size_t>(that_fit, 2, kind == mode::rate ? 256 : 16);
}

std::vector<trial> ring_trials(const plan& wanted, std::string_view default_sizes) {
    std::vector<trial> rows;
    for (const std::size_t size : or_default(wanted.sizes, default_sizes)) {
        for (const std::size_t depth :
             wanted.depths.empty() ? list{default_depth(wanted.mode, size)} : wanted.depths) {
            rows.push_back({wanted.shape(), size, size, depth});
        }
    }
    return rows;
}

std::vector<trial> one_way_trials(const plan& wanted) {
    switch (wanted.shape()) {
        case mode::chunked:
            return chunked_trials(wanted);
        case mode::scatter:
            return scatter_trials(wanted);
        case mode::latency:
            return ring_trials(wanted, "8:2M:8");
        case mode::rate:
            return ring_trials(wanted, "8:4K:8");
        default:
            return ring_trials(wanted, "1K:64M:4");
    }
}

}  // namespace

std::span<const std::string_view> names(mode /*selector*/) {
    static constexpr std::array all{"chunked"sv, "latency"sv, "bandwidth"sv, "bidirectional"sv,
                                    "rate"sv,    "scatter"sv, "read"sv,      "write"sv};
    return all;
}

std::span<const std::string_view> names(memory_kind /*selector*/) {
    static constexpr std::array all{"pageable"sv, "allocated"sv, "pinned"sv, "registered"sv,
                                    "device"sv,   "by-hand"sv,   "pooled"sv, "vmm"sv};
    return all;
}

std::span<const std::string_view> names(load /*selector*/) {
    static constexpr std::array all{"none"sv, "cores"sv, "gpu"sv, "both"sv};
    return all;
}

std::span<const std::string_view> names(api /*selector*/) {
    static constexpr std::array all{"request"sv, "callback"sv, "coroutine"sv};
    return all;
}

std::size_t choose(std::string_view text, std::span<const std::string_view> choices) {
    const auto same = [](unsigned char typed, char wanted) {
        return (typed == '_' ? '-' : std::tolower(typed)) == wanted;
    };
    std::string listed;
    for (std::size_t index = 0; index < choices.size(); ++index) {
        if (std::ranges::equal(text, choices[index], same)) {
            return index;
        }
        listed += concat(index == 0 ? "" : ", ", choices[index]);
    }
    throw usage_error(concat('"', text, "\" is not one of ", listed));
}

std::vector<trial> trials_of(const plan& wanted) {
    validate(wanted);
    std::vector<trial> rows = one_way_trials(wanted);
    for (trial& each : rows) {
        each.ways = wanted.both_ways || wanted.mode == mode::bidirectional ? 2 : 1;
    }
    return rows;
}

seconds time_per_row(const plan& wanted) {
    return wanted.time.value_or(seconds(wanted.shape() == mode::scatter ? 2 : 0.5));
}

}  // namespace millrace::bench
