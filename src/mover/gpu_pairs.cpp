#include "mover/gpu_pairs.hpp"

#include "mover/mover.hpp"

namespace millrace::detail {
namespace {

/// More GPUs than any host has, so that a peer cannot make up identities without end.
constexpr std::size_t most_pairs = 4096;

}  // namespace

bool gpu_pairs::trusted(mover& owner, int ordinal, std::uint64_t other,
                        const sample_source& sample) {
    auto found = trials_.find({ordinal, other});
    if (found == trials_.end() && trials_.size() < most_pairs) {
        // Without a sample nothing is known of the pair, and another peer may bring one.
        if (auto known_bytes = sample()) {
            found = trials_.try_emplace({ordinal, other}, owner, ordinal).first;
            found->second.start(std::move(known_bytes));
        }
    }
    if (found == trials_.end()) {
        owner.fallbacks().note(
            "device memory goes through the host, as the other GPU's cannot be mapped");
        return false;
    }
    if (found->second.progress() == trial::stage::failed) {
        owner.fallbacks().note(
            "device memory goes through the host, as one GPU does not read the other's rightly",
            "on bare metal, turn the IOMMU off or to pass-through");
    }
    return found->second.progress() == trial::stage::passed;
}

void gpu_pairs::trial::start(std::shared_ptr<const std::byte> sample) {
    error_code ec;
    scratch_ = mover_.gpu()->allocate(ordinal_, sample_size, ec);
    if (scratch_) {
        // It may hold the bytes of an earlier trial.
        const copy_range zeros{scratch_.get(), found_.data(), sample_size};
        mover_.gpu_work().upload(ordinal_, {&zeros, 1}, *this);
        sample_ = std::move(sample);
        progress_ = stage::clearing;
    }
}

void gpu_pairs::trial::on_device_done(const error_code& ec) {
    try {
        if (ec) {
            conclude(stage::failed);
        } else if (progress_ == stage::clearing) {
            const copy_range across{scratch_.get(), sample_.get(), sample_size};
            mover_.gpu_work().copy(ordinal_, copy_direction::on_device, {&across, 1}, *this);
            progress_ = stage::reading;
        } else if (progress_ == stage::reading) {
            const copy_range back{found_.data(), scratch_.get(), sample_size};
            mover_.gpu_work().download(ordinal_, {&back, 1}, *this);
            progress_ = stage::fetching;
        } else {
            std::size_t right = 0;
            while (right < sample_size && found_[right] == sample_byte(right)) {
                ++right;
            }
            conclude(right == sample_size ? stage::passed : stage::failed);
        }
    } catch (const std::bad_alloc&) {
        conclude(stage::failed);
    }
}

void gpu_pairs::trial::conclude(stage verdict) noexcept {
    progress_ = verdict;
    sample_.reset();
    scratch_.reset();
}

}  // namespace millrace::detail
