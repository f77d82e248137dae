#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "plan.hpp"
#include "samples.hpp"

namespace millrace::bench {

/// What one side saw during the measured rounds of a row.
struct side_result {
    std::string path;  ///< Transport and protocol; several are joined by `+`, commonest first.
    std::string tier;  ///< Likewise.
    std::uint64_t hits = 0;
    std::uint64_t misses = 0;
    std::optional<double> post_us;  ///< The median time to start a scattered message.
    std::vector<std::string> fallbacks;
    std::optional<double> kernel_pace{};  ///< Of a busy GPU, as a share of that with no transfer.
};

struct row {
    trial setting;
    std::size_t rounds = 0;
    std::size_t messages = 0;  ///< In all rounds, in one direction.
    spread message_seconds;    ///< A round's time divided by its messages.

    // Half a round trip.
    std::optional<double> median_us;
    std::optional<double> p99_us;
    std::optional<double> p999_us;

    std::optional<double> copy_gb_per_s;
    side_result sender;
    side_result receiver;

    /// In units of 10^9 bytes, and summed over the directions.
    [[nodiscard]] double gb_per_s(double seconds_per_message) const {
        const std::size_t messages_to_size = setting.mode == mode::chunked ? setting.pieces() : 1;
        const auto ways = static_cast<double>(setting.ways);
        return ways * static_cast<double>(setting.size) / static_cast<double>(messages_to_size) /
               seconds_per_message / 1e9;
    }

    [[nodiscard]] double gb_per_s() const { return gb_per_s(message_seconds.median); }
};

struct report {
    bench::plan plan;
    std::string transport;
    std::string peer;  ///< Empty for the program's own second process.
    std::vector<row> rows;
    std::optional<double> copy_gb_per_s{};  ///< In `chunked`: of a plain copy of the whole buffer.
};

}  // namespace millrace::bench
