#pragma once

#include <cstddef>

#include "base/assertion.hpp"

namespace millrace::detail {

/// How much of something the transfers of one lane hold between them.
class usage {
public:
    /// One holder's part, given back when it is destroyed.
    class share {
    public:
        share() = default;
        share(const share&) = delete;
        share& operator=(const share&) = delete;

        ~share() {
            if (of_ != nullptr) {
                of_->total_ -= amount_;
            }
        }

        void add(usage& of, std::size_t amount) noexcept {
            MILLRACE_ASSERT(of_ == nullptr || of_ == &of);
            of_ = &of;
            of.total_ += amount;
            amount_ += amount;
        }

    private:
        usage* of_ = nullptr;
        std::size_t amount_ = 0;
    };

    [[nodiscard]] std::size_t total() const noexcept { return total_; }

private:
    std::size_t total_ = 0;
};

}  // namespace millrace::detail
