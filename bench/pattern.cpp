#include "pattern.hpp"

#include <array>
#include <bit>
#include <cstring>
#include <random>

namespace millrace::bench {
namespace {

constexpr std::size_t word_size = sizeof(std::uint64_t);

/// One multiplication, so that filling and checking keep up with memory. No two indices collide.
std::uint64_t word(std::uint64_t key, std::size_t index) {
    const std::uint64_t spread = (key + index) * 0x9e3779b97f4a7c15;
    return spread ^ (spread >> 32);
}

}  // namespace

pattern::pattern(std::uint64_t seed) : key_(std::mt19937_64(seed)()) {}

std::byte pattern::at(std::size_t position) const {
    const std::uint64_t around = word(key_, position / word_size);
    return std::bit_cast<std::array<std::byte, word_size>>(around)[position % word_size];
}

void pattern::fill(std::span<std::byte> room, std::size_t position) const {
    const std::uint64_t key = key_;  // Stores through `room` could alias the member.
    std::size_t done = 0;
    for (; done < room.size() && (position + done) % word_size != 0; ++done) {
        room[done] = at(position + done);
    }
    for (std::size_t index = (position + done) / word_size; done + word_size <= room.size();
         done += word_size, ++index) {
        const std::uint64_t value = word(key, index);
        std::memcpy(&room[done], &value, word_size);
    }
    for (; done < room.size(); ++done) {
        room[done] = at(position + done);
    }
}

std::optional<std::size_t> pattern::first_difference(std::span<const std::byte> data,
                                                     std::size_t position) const {
    std::size_t done = 0;
    for (; done < data.size() && (position + done) % word_size != 0; ++done) {
        if (data[done] != at(position + done)) {
            return done;
        }
    }
    for (std::size_t index = (position + done) / word_size; done + word_size <= data.size();
         done += word_size, ++index) {
        std::uint64_t value = 0;
        std::memcpy(&value, &data[done], word_size);
        if (value != word(key_, index)) {
            break;
        }
    }
    for (; done < data.size(); ++done) {
        if (data[done] != at(position + done)) {
            return done;
        }
    }
    return std::nullopt;
}

}  // namespace millrace::bench
