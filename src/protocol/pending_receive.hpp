#pragma once

#include "mover/inbound.hpp"
#include "protocol/arrival.hpp"
#include "protocol/fifo_table.hpp"
#include "protocol/pending.hpp"

namespace millrace::detail {

class engine;

/// A receive, a probe or a discard that could not complete on the spot. It is *posted* until it
/// matches.
class pending_receive final : public pending, public list_hook<>, public list_hook<same_key> {
public:
    enum class purpose : std::uint8_t { receive, claim, peek, discard };

    /// `from` is the connection that `accepts` names, if it names one.
    pending_receive(operation& of, buffer_list&& room, engine& in, const match_key& accepts,
                    connection* from, purpose aim) noexcept
        : pending(of), engine_(in), peer_(from), key_(accepts), room_(std::move(room)), aim_(aim) {}

    /// Whether the CPU can put an eager payload into `room` right now.
    static bool is_plain(const buffer_list& room, const conditions& how) noexcept {
        return room.on_host() && !how.stream;
    }

    /// The whole of such a receive, short of completing it.
    static void copy_out(operation& done, const buffer_list& room, frame_view payload) noexcept {
        room.write(0, payload.data(), std::min(payload.size(), room.size()));
        if (payload.size() > room.size()) [[unlikely]] {
            done.error = error::truncated;
        }
    }

    /// Starts to wait for whatever must come before the bytes.
    void prepare(const conditions& how) {
        if (!is_plain(room_, how)) [[unlikely]] {
            fetcher().follow(how.stream);
        }
    }

    void cancel(const error_code& why) noexcept override;
    void abort(const error_code& why) noexcept override;
    void abandon() noexcept override;

    [[nodiscard]] bool posted() const noexcept { return list_hook<>::linked(); }
    [[nodiscard]] const match_key& key() const noexcept { return key_; }
    [[nodiscard]] purpose aim() const noexcept { return aim_; }
    [[nodiscard]] connection* peer() const noexcept { return peer_; }

    /// Whether `take` will do for an eager message.
    [[nodiscard]] bool takes_payload() const noexcept {
        return aim_ == purpose::receive && !fetcher_;
    }
    void take(frame_view payload) noexcept { copy_out(of(), room_, payload); }

    /// Its transfer, made on first use.
    inbound& fetcher();

    /// After `fetcher`: brings in a message of any kind, and completes.
    void fetch(arrival::pointer message) noexcept;

    /// Completes and destroys it: now, or once its transfer has let go of the buffer.
    void finish(const error_code& ec) noexcept;

    /// Its place among the posted receives that have been indexed, or zero.
    [[nodiscard]] std::uint64_t sequence() const noexcept { return sequence_; }
    void on_indexed(std::uint64_t sequence) noexcept { sequence_ = sequence; }

private:
    class receive_transfer;

    engine& engine_;
    connection* peer_;
    std::uint64_t sequence_ = 0;
    match_key key_;
    std::unique_ptr<inbound> fetcher_;
    [[no_unique_address]] buffer_list room_;
    purpose aim_;
};

}  // namespace millrace::detail
