#pragma once

#include <list>
#include <vector>

#include "protocol/device_loans.hpp"
#include "protocol/grant_set.hpp"
#include "protocol/staging.hpp"
#include "protocol/transfer.hpp"

namespace millrace::detail {

/// The sender's end of a rendezvous: it supplies the ranges that the receiver wants, piece by
/// piece. It also brings a small device message to the host, to be sent eagerly.
class outbound final : public transfer {
public:
    /// What a turn came to.
    enum class outcome : std::uint8_t {
        finished,  ///< Nothing is left to supply.
        waiting,   ///< On its own copies or registration, so the next message may go.
        blocked,   ///< On something that the next message needs too.
    };

    explicit outbound(send_operation& of);
    ~outbound() override;

    /// Starts at once, or after the application's plain copies. Later messages wait for it.
    void download();
    [[nodiscard]] bool downloading() const noexcept {
        return download_.open_jobs != 0 || (payload_ != nullptr && gated());
    }
    [[nodiscard]] const std::byte* downloaded() const noexcept { return payload_; }

    /// The place of the whole buffer and the way to reach it, if that needs no slow work; or 0.
    std::uint8_t offer_whole(wire::place& where);

    void on_want(const wire::control& frame);
    void on_taken(const wire::control& frame);

    /// The link has finished with this message's stream, or has been shut.
    void on_stream_ended() noexcept;

    /// The peer can no longer read through `grants`.
    void on_revoked(grant_set& grants) noexcept;

    /// Supplies what it can, copying no more than `budget` bytes, which it reduces.
    outcome advance(std::size_t& budget);

private:
    struct range {
        std::size_t offset;
        std::size_t size;
        std::uint8_t reach;
        bool for_device;
    };

    /// Part of the message that holds a chunk or registrations until the receiver has it.
    struct piece final : gpu_step {
        enum class stage : std::uint8_t { filling, filled, streaming, offered, taken };

        piece(outbound& of, const range& covers) noexcept
            : gpu_step(of), rest(covers), grants(of) {}
        void on_finished() override;

        range rest;  ///< Still to be supplied; once offered, what was.
        std::size_t start = rest.offset;
        stage progress = stage::filling;
        staging_pool::chunk chunk;
        std::shared_ptr<const relay_chunk> relay;  ///< In place of a chunk.
        pin_set pins;
        grant_set grants;
    };

    using piece_list = std::list<piece, block_allocator<piece>>;

    struct download_step final : gpu_step {
        using gpu_step::gpu_step;
        void on_finished() override {}  // The connection is awake, and sends it in its turn.
    };

    void resume() override;
    [[nodiscard]] bool needs_link() const noexcept override;
    void fail_alone(const error_code& ec) noexcept override;

    // Each takes what it supplied off the front of `wanted`, and returns false if it cannot go on.
    bool supply_next(range& wanted, std::size_t& budget);
    bool offer_in_place(range& wanted, std::uint8_t reach);
    bool stage(range& wanted, std::size_t& budget);
    bool send_bytes(range& wanted, piece* staged, std::size_t& budget);

    bool supply_staged(piece& staged, std::size_t& budget);
    pinning locate(extent& part, std::uint8_t reach, piece& in, bool in_one, wire::place& where);
    bool send_offer(wire::control header, std::span<const wire::place> places);
    void join_line();

    // In outbound_grants.cpp.
    bool may_expose(memory_kind kind);
    void note_unexposed();
    pinning let_read(const pin& held, grant_set& grants, wire::place& where);
    bool revoke(grant_set& grants) noexcept;
    void release(piece_list::iterator done) noexcept;
    void on_ending() noexcept override;

    // In device_paths.cpp.
    buffer_shape shape_to_lend();
    const device_export* export_of(const extent& part);
    pinning locate_on_device(const extent& part, wire::place& where);
    bool relay(range& wanted);
    bool offer_relayed(piece& relayed);
    void end_local_loan() noexcept;
    void on_woken() noexcept override;

    send_operation& send_;
    std::list<range, block_allocator<range>> wanted_;
    piece_list pieces_;
    pin_set whole_;
    grant_set whole_grant_{*this};
    std::optional<wire::place> whole_place_;
    export_pointer export_;  ///< The last one used, unless a registration has it.
    std::uint64_t local_loan_ = 0;
    download_step download_{*this};
    std::byte* payload_ = nullptr;
    std::size_t payload_size_ = 0;
};

}  // namespace millrace::detail
