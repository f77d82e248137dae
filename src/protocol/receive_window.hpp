#pragma once

#include <cstddef>

namespace millrace::detail {

/// Room for unreceived messages that several windows share.
struct byte_pool {
    std::size_t limit = 0;
    std::size_t used = 0;
};

/// The room that one sender has for eager messages: its credit, plus what is held, plus what has
/// been freed and not yet returned. Past a guaranteed size it is borrowed from a pool, and goes
/// back there once the sender has rested or closed, or while the pool is half empty.
class receive_window {
public:
    receive_window(std::size_t guaranteed, byte_pool& budget) noexcept
        : pool_(&budget), guaranteed_(guaranteed) {
        open(guaranteed);
    }
    receive_window(const receive_window&) = delete;
    receive_window& operator=(const receive_window&) = delete;
    ~receive_window() { pool_->used -= borrowed(); }

    /// Starts at what the sender was promised, which is at most the guaranteed size.
    void open(std::size_t promised) noexcept {
        size_ = credit_ = promised;
        review_at_ = size_ / 4;
    }

    /// False if the sender had no such credit.
    bool spend(std::size_t cost) noexcept {
        if (cost > credit_) {
            return false;
        }
        credit_ -= cost;
        return true;
    }

    /// Returns whether credit is now due to the sender.
    bool free(std::size_t cost) noexcept {
        freed_ += cost;
        return freed_ >= review_at_ && review();
    }

    /// The sender lacks credit for a message of this cost.
    void grow(std::size_t cost) noexcept;

    /// The sender has given up this much credit. False if it had less.
    bool on_rested(std::size_t returned) noexcept;

    /// No more messages will come.
    void close() noexcept;

    /// After `close`: counts all that is still held against `other` instead.
    void move_to(byte_pool& other) noexcept;

    /// Takes what is to be returned to the sender.
    std::size_t take_credit() noexcept;

    /// What the sender may keep while it rests.
    [[nodiscard]] std::size_t assured() const noexcept { return size_ - borrowed(); }
    [[nodiscard]] std::size_t credit() const noexcept { return credit_; }
    [[nodiscard]] std::size_t held() const noexcept { return size_ - credit_ - freed_; }

private:
    enum class demand : unsigned char { wanted, resting, closed };

    [[nodiscard]] std::size_t borrowed() const noexcept {
        return size_ > guaranteed_ ? size_ - guaranteed_ : 0;
    }
    bool review() noexcept;

    byte_pool* pool_;
    std::size_t guaranteed_;
    std::size_t size_ = 0;
    std::size_t credit_ = 0;
    std::size_t freed_ = 0;
    std::size_t review_at_ = 0;
    demand demand_ = demand::wanted;
};

}  // namespace millrace::detail
