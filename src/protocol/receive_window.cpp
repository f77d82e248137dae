#include "protocol/receive_window.hpp"

#include <algorithm>
#include <utility>

#include "base/units.hpp"

namespace millrace::detail {
namespace {

/// No endpoint borrows past this, so that one flood leaves the budget to the others.
constexpr std::size_t most_borrowed = 4 * mib;

}  // namespace

void receive_window::grow(std::size_t cost) noexcept {
    if (demand_ == demand::closed) {
        return;
    }
    demand_ = demand::wanted;
    std::size_t extra = guaranteed_ - std::min(size_, guaranteed_);
    if (extra < std::max<std::size_t>(cost, 1)) {
        // It doubles, but takes only a share of what is left unless this one message needs more.
        const std::size_t left = pool_->limit - pool_->used;
        const std::size_t needed = std::min(cost, most_borrowed) * 2;
        const std::size_t more = std::min(
            {std::max(std::min(size_, left / 8), needed), most_borrowed - borrowed(), left});
        pool_->used += more;
        extra += more;
    }
    size_ += extra;
    freed_ += extra;
    review_at_ = size_ / 4;
}

bool receive_window::on_rested(std::size_t returned) noexcept {
    if (demand_ == demand::closed) {
        return true;
    }
    if (!spend(returned)) {
        return false;
    }
    demand_ = demand::resting;
    freed_ += returned;
    review();
    return true;
}

void receive_window::close() noexcept {
    demand_ = demand::closed;
    freed_ += std::exchange(credit_, 0);
    review();
}

void receive_window::move_to(byte_pool& other) noexcept {
    pool_->used -= borrowed();
    pool_ = &other;
    guaranteed_ = 0;
    pool_->used += size_;
    review();
}

std::size_t receive_window::take_credit() noexcept {
    credit_ += freed_;
    return std::exchange(freed_, 0);
}

bool receive_window::review() noexcept {
    const bool wanted = demand_ == demand::wanted;
    if (!wanted || pool_->used > pool_->limit / 2) {
        const std::size_t repaid = std::min(borrowed(), freed_);
        pool_->used -= repaid;
        size_ -= repaid;
        freed_ -= repaid;
    }
    review_at_ = !wanted && borrowed() != 0 ? 0 : size_ / 4;
    return demand_ != demand::closed && freed_ != 0 && freed_ >= size_ / 4;
}

}  // namespace millrace::detail
