#include "samples.hpp"

#include <algorithm>
#include <bit>

namespace millrace::bench {
namespace {

constexpr std::size_t precision = 10;
constexpr std::size_t per_octave = std::size_t{1} << precision;

std::size_t bucket_of(std::uint64_t value) {
    const std::size_t dropped = std::bit_width(value >> (precision + 1));
    return dropped * per_octave + (value >> dropped);
}

std::uint64_t middle_of(std::size_t bucket) {
    const std::size_t dropped = std::max<std::size_t>(bucket / per_octave, 1) - 1;
    return ((bucket - dropped * per_octave) << dropped) + (std::uint64_t{1} << dropped) / 2;
}

}  // namespace

std::optional<spread> spread_of(std::vector<double> values) {
    if (values.empty()) {
        return std::nullopt;
    }
    std::ranges::sort(values);
    const double median = (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
    return spread{values.front(), median, values.back()};
}

histogram::histogram() : buckets_(bucket_of(UINT64_MAX) + 1) {}

void histogram::add(std::chrono::nanoseconds sample) {
    ++buckets_[bucket_of(static_cast<std::uint64_t>(sample.count()))];
    ++count_;
}

std::optional<std::chrono::nanoseconds> histogram::percentile(unsigned per_mille) const {
    if (count_ == 0 || (per_mille > 500 && count_ * (1000 - per_mille) < 1000)) {
        return std::nullopt;
    }
    const std::uint64_t rank = std::max<std::uint64_t>(1, (count_ * per_mille + 999) / 1000);
    std::size_t bucket = 0;
    for (std::uint64_t seen = buckets_[0]; seen < rank; seen += buckets_[bucket]) {
        ++bucket;
    }
    return std::chrono::nanoseconds(middle_of(bucket));
}

}  // namespace millrace::bench
