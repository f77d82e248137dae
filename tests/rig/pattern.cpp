#include "rig/pattern.hpp"

#include <algorithm>
#include <array>
#include <cstring>

namespace millrace::test {
namespace {

constexpr std::size_t word = sizeof(std::uint64_t);
constexpr std::size_t stretch = 4096;

/// Calls `use(offset, expected)` for consecutive stretches until it returns false.
template <class Use>
void generate(std::size_t size, std::uint64_t seed, std::size_t position, Use use) {
    std::array<std::uint64_t, stretch / word + 1> words;
    const std::size_t skipped = position % word;
    for (std::size_t done = 0; done < size; done += stretch) {
        const std::size_t count = std::min(stretch, size - done);
        const std::uint64_t first = (position + done) / word + (seed + 1) * 0xD1B54A32D192ED03;
        for (std::size_t i = 0; i * word < skipped + count; ++i) {
            const std::uint64_t mixed = (first + i) * 0x9E3779B97F4A7C15;
            words[i] = mixed ^ (mixed >> 29);
        }
        if (!use(done, std::as_bytes(std::span(words)).subspan(skipped, count))) {
            return;
        }
    }
}

}  // namespace

void write_pattern(std::span<std::byte> to, std::uint64_t seed, std::size_t position) {
    generate(to.size(), seed, position, [&](std::size_t at, std::span<const std::byte> expected) {
        std::memcpy(&to[at], expected.data(), expected.size());
        return true;
    });
}

std::size_t matching_prefix(std::span<const std::byte> seen, std::uint64_t seed,
                            std::size_t position) {
    std::size_t matching = seen.size();
    generate(seen.size(), seed, position, [&](std::size_t at, std::span<const std::byte> expected) {
        if (std::memcmp(&seen[at], expected.data(), expected.size()) == 0) {
            return true;
        }
        const auto differs = std::mismatch(expected.begin(), expected.end(), &seen[at]).first;
        matching = at + static_cast<std::size_t>(differs - expected.begin());
        return false;
    });
    return matching;
}

std::size_t blank_prefix(std::span<const std::byte> seen) {
    if (seen.empty() ||
        (seen[0] == blank && std::memcmp(seen.data(), seen.data() + 1, seen.size() - 1) == 0)) {
        return seen.size();
    }
    const auto differs = std::ranges::find_if(seen, [](std::byte each) { return each != blank; });
    return static_cast<std::size_t>(differs - seen.begin());
}

void make_blank(std::span<std::byte> to) {
    std::ranges::fill(to, blank);
}

bytes pattern(std::size_t size, std::uint64_t seed) {
    bytes made(size);
    write_pattern(made, seed);
    return made;
}

bytes blank_bytes(std::size_t size) {
    bytes made(size, blank);
    return made;
}

}  // namespace millrace::test
