#pragma once

#include <list>

#include "mover/locator.hpp"
#include "mover/relay_ring.hpp"

namespace millrace::detail {

struct with_pieces;

/// The end of a transfer that has the bytes: it supplies the ranges that the other end wants, piece
/// by piece. It can also bring a small device buffer to the host, for its customer to send.
// NOLINTNEXTLINE(*-multiple-inheritance)
class outbound : public transfer, public list_hook<with_pieces>, private window_owner {
public:
    ~outbound() override;

    /// Starts at once, or once it is no longer gated.
    void download();
    [[nodiscard]] bool downloading() const noexcept {
        return download_.running() || (payload_ != nullptr && gated());
    }
    [[nodiscard]] std::byte* downloaded() const noexcept { return payload_; }

    /// The place of the whole buffer and the way to reach it, if that needs no slow work; or 0.
    std::uint8_t offer_whole(wire::place& where) {
        const std::uint8_t reach = locate_whole(where);
        exposed_ = reach != 0;
        return reach;
    }

    /// The peer knows it by `id` from now on.
    using transfer::engage;

    /// Streams all of it, right behind its announcement. The lane has no stream going.
    void send_unasked();

    void on_want(const wire::control& frame);
    void on_taken(const wire::control& frame);

    /// Supplies no more. Returns whether it can end without the peer, which it can unless the peer
    /// has been told where any bytes lie.
    bool stop() noexcept;

    // For the `supply_queue`. These two copy no more than `budget` bytes, which they reduce.

    /// Supplies the oldest range that is wanted, or stages it. False if that must wait.
    bool supply_range(std::size_t& budget);
    [[nodiscard]] bool wanted() const noexcept { return !wanted_.empty(); }

    /// Supplies the pieces that have been staged. False while any is left.
    bool supply_pieces(std::size_t& budget);

    /// The link has finished with this transfer's stream, or has been shut.
    void on_stream_ended() noexcept;

protected:
    outbound(mover& in, lane& to, const buffer_list& data, millrace::path& taken);

private:
    struct range {
        std::size_t offset;
        std::size_t size;
        std::uint8_t reach;
        bool for_device;
    };

    /// Part of the buffer that holds a chunk or registrations until the other end has it.
    struct piece final : gpu_step {
        enum class stage : std::uint8_t { filling, filled, streaming, offered, taken };

        piece(outbound& of, const range& covers) noexcept
            : gpu_step(of), rest(covers), windows(of) {}
        void on_finished() override { progress = stage::filled; }

        range rest;  ///< Still to be supplied; once offered, what was.
        std::size_t start = rest.offset;
        stage progress = stage::filling;
        staging_pool::chunk chunk;
        relay_ring::room relayed;  ///< In place of a chunk.
        pin_set pins;
        window_set windows;
    };

    using piece_list = std::list<piece, block_allocator<piece>>;

    struct download_step final : gpu_step {
        using gpu_step::gpu_step;
        void on_finished() override {}  // The lane is awake, and its customer looks in each turn.
    };

    void on_gate_open() override;
    void resume() override {}  // What waited is in line, and the lane is awake.
    void on_ending() noexcept override;
    void on_woken() noexcept override;
    void on_revoked(window_set& windows) noexcept override;

    // Each takes what it supplied off the front of `wanted`, and returns false if it cannot go on.
    bool supply_next(range& wanted, std::size_t& budget);
    bool offer_in_place(range& wanted, std::uint8_t reach);
    bool stage(range& wanted, std::size_t& budget);
    bool relay(range& wanted);
    bool send_bytes(range& wanted, piece* staged, std::size_t& budget);

    std::uint8_t locate_whole(wire::place& where);
    bool supply_staged(piece& staged, std::size_t& budget);
    pinning locate(extent& part, std::uint8_t reach, piece& in, bool in_one, wire::place& where);
    bool send_offer(wire::control header, std::span<const wire::place> places);
    bool revoke(window_set& windows) noexcept;
    void release(piece_list::iterator done) noexcept;

    bool exposed_ = false;
    bool stopped_ = false;
    locator locator_{*this};
    std::list<range, block_allocator<range>> wanted_;
    piece_list pieces_;
    pin_set whole_;
    window_set whole_windows_{*this};
    std::optional<wire::place> whole_place_;
    download_step download_{*this};
    std::byte* payload_ = nullptr;
    std::size_t payload_size_ = 0;
    usage::share payload_held_;
};

}  // namespace millrace::detail
