#pragma once

#include <functional>
#include <map>
#include <memory>

#include "memory/device.hpp"

namespace millrace::detail {

class mover;

/// Which of this engine's GPUs may read which other GPU. Behind an IOMMU such a read can succeed
/// with the wrong bytes, so each pair is tried once, on the other's `device::sample`. The engine's
/// lock guards it.
class gpu_pairs {
public:
    /// Gives the other GPU's sample as this one sees it, or null.
    using sample_source = std::function<std::shared_ptr<const std::byte>()>;

    /// Whether `ordinal` is known to read the GPU of that identity rightly. The first question
    /// about a pair starts its trial, and is the only one to call `sample`.
    bool trusted(mover& owner, int ordinal, std::uint64_t other, const sample_source& sample);

    /// Only once the mover's copier is gone.
    void clear() noexcept { trials_.clear(); }

private:
    class trial final : public device_job {
    public:
        enum class stage : std::uint8_t { clearing, reading, fetching, passed, failed };

        trial(mover& owner, int ordinal) noexcept : mover_(owner), ordinal_(ordinal) {}
        virtual ~trial() = default;

        void start(std::shared_ptr<const std::byte> sample);
        [[nodiscard]] stage progress() const noexcept { return progress_; }

    private:
        void on_device_done(const error_code& ec) override;
        void conclude(stage verdict) noexcept;

        mover& mover_;
        int ordinal_;
        stage progress_ = stage::failed;
        std::shared_ptr<const std::byte> sample_;
        std::shared_ptr<std::byte> scratch_;
        std::array<std::byte, sample_size> found_{};
    };

    std::map<std::pair<int, std::uint64_t>, trial> trials_;
};

}  // namespace millrace::detail
