#pragma once

#include <boost/asio/buffer.hpp>
#include <cstddef>
#include <cstdint>
#include <millrace/blocks.hpp>
#include <millrace/status.hpp>
#include <optional>
#include <span>
#include <vector>

#include "layout.hpp"

namespace millrace::bench {

struct path_count {
    millrace::path path;
    std::uint64_t messages = 0;
};

/// What the flows of one side note while they run.
struct observations {
    std::vector<path_count> paths;
    std::vector<double> post_us;
};

/// One of the places in flight. Lane `n` carries messages `n`, `n + depth` and so on, one after
/// the other and under the tag `n`, so they find their receives however the lanes interleave.
struct lane {
    std::size_t number = 0;
    std::size_t message = 0;
    std::size_t slot = 0;

    explicit lane(std::size_t n) : number(n), message(n), slot(n) {}
};

/// The messages of a trial in one direction on one side: which bytes each uses, and what happens
/// around it, whichever API carries it.
class flow {
public:
    /// `bounce` is the pinned buffer of `memory_kind::by_hand`, and otherwise null.
    flow(const trial& setting, direction way, std::byte* buffer, std::byte* bounce,
         observations& seen);

    /// From now on it reads or writes the other side's buffer, and that side does nothing.
    void aim_at(const remote_region& other);
    [[nodiscard]] bool one_sided() const { return target_.has_value(); }

    void begin_round(std::size_t messages) { messages_ = messages; }

    [[nodiscard]] const layout& slots() const { return slots_; }
    [[nodiscard]] bool sends() const { return way_ == direction::outgoing; }
    [[nodiscard]] bool scattered() const { return setting_.mode == mode::scatter; }
    [[nodiscard]] std::size_t lanes() const { return std::min(setting_.depth, messages_); }
    [[nodiscard]] bool has_more(const lane& at) const { return at.message < messages_; }

    /// Readies the lane's next message.
    [[nodiscard]] boost::asio::mutable_buffer open(const lane& at) const {
        if (bounce_ != nullptr) {
            return open_bounce(at);
        }
        return {buffer_ + slots_.offset(at.slot), slots_.length(at.slot)};
    }

    /// Readies the one message of `scatter`.
    [[nodiscard]] std::span<const boost::asio::mutable_buffer> open_blocks() const;

    // Once it is one-sided.
    [[nodiscard]] remote_region theirs(const lane& at) const;
    [[nodiscard]] block_list<remote_region> their_blocks() const;
    [[nodiscard]] block_list<boost::asio::mutable_buffer> our_blocks() const;

    void note_post(clock::duration took);

    /// Takes in a completed message, and moves the lane on to its next.
    void close(lane& at, const status& done);

private:
    struct target {
        remote_region region;
        layout slots;
    };

    [[nodiscard]] boost::asio::mutable_buffer open_bounce(const lane& at) const;
    void copy_by_hand(const lane& at) const;

    trial setting_;
    direction way_;
    layout slots_;
    std::byte* buffer_;
    std::byte* bounce_;
    observations* seen_;
    std::vector<boost::asio::mutable_buffer> blocks_;
    std::optional<target> target_;
    std::size_t messages_ = 0;
};

/// The bytes of pinned buffer that staging a trial by hand takes.
std::size_t bounce_extent(const trial& setting);

}  // namespace millrace::bench
