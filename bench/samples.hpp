#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace millrace::bench {

struct spread {
    double least = 0;
    double median = 0;
    double most = 0;
};

/// Nothing when there are no values.
std::optional<spread> spread_of(std::vector<double> values);

/// Counts durations in fixed memory, however long the run: exactly up to 2 µs, and to one part in
/// a thousand above.
class histogram {
public:
    histogram();

    void add(std::chrono::nanoseconds sample);

    /// The least duration that `per_mille` thousandths of the samples do not exceed. Nothing when
    /// there are too few to tell it from the maximum: p99.9 needs a thousand.
    [[nodiscard]] std::optional<std::chrono::nanoseconds> percentile(unsigned per_mille) const;

private:
    std::vector<std::uint64_t> buckets_;
    std::uint64_t count_ = 0;
};

}  // namespace millrace::bench
