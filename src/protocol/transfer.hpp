#pragma once

#include <optional>
#include <vector>

#include "protocol/operation.hpp"
#include "protocol/path_choice.hpp"

namespace millrace::detail {

struct in_engine;
struct in_line;
struct to_pin;

/// The registrations under one piece of a buffer.
class pin_set {
public:
    pin_set() = default;
    pin_set(const pin_set&) = delete;
    pin_set& operator=(const pin_set&) = delete;
    ~pin_set();

    [[nodiscard]] bool empty() const noexcept { return pins_.empty(); }
    [[nodiscard]] bool full() const noexcept { return pins_.size() >= 64; }
    [[nodiscard]] const pin* covering(segment range) const noexcept;
    void add(pin&& held) { pins_.push_back(std::move(held)); }

    /// Counts freshly pinned bytes in `account` for as long as this lives.
    void charge(std::size_t& account, std::size_t bytes) noexcept;

private:
    std::vector<pin> pins_;
    std::size_t* account_ = nullptr;
    std::size_t charged_ = 0;
};

/// What the two ends of a message that takes several steps have in common: waiting for a stream,
/// for the GPU and for registrations, and completing only when none of them can touch the buffer.
class transfer : public list_hook<in_engine>,
                 public list_hook<in_line>,
                 public list_hook<to_pin>,
                 public pooled {
public:
    transfer(const transfer&) = delete;
    transfer& operator=(const transfer&) = delete;
    virtual ~transfer();

    /// Holds the data back until the work now on `stream` is done or, without one, the
    /// application's plain copies.
    void follow(std::optional<CUstream_st*> stream);
    [[nodiscard]] bool gated() const noexcept { return gate_.open_jobs != 0; }

    /// Stops it. The link has no job of it any more. The first result stands.
    void end(const error_code& ec) noexcept;

    /// Ends it now, with its connection if the peer has a part in it.
    void abandon() noexcept;

    /// Completes and destroys the operation, and so this. Only `engine::settle` calls it.
    void retire() noexcept;

    /// The slow half of `pin_next`, with the engine released, and the rest with it held again.
    void register_memory() noexcept;
    void on_registered() noexcept;

    /// The waker was called, after `engine::await_waking`.
    virtual void on_woken() noexcept {}

protected:
    /// Some copies on the GPU, or a wait for a stream, that end as one.
    class gpu_step : public device_job {
    public:
        explicit gpu_step(transfer& of) noexcept : owner(of) {}
        gpu_step(const gpu_step&) = delete;
        gpu_step& operator=(const gpu_step&) = delete;
        virtual ~gpu_step() = default;

        void on_device_done(const error_code& ec) final;

        /// Called when the last has, unless the transfer has ended. It may destroy the step.
        virtual void on_finished() = 0;

        transfer& owner;
        unsigned open_jobs = 0;
    };

    /// `batched` is for small payloads in pageable memory; `pinned` is for everything else.
    enum class host_side : std::uint8_t { pinned, batched };

    enum class pinning : std::uint8_t { held, refused, later };

    transfer(engine& in, operation& of);

    /// Copies between a range of the buffer and contiguous host memory: at once where the buffer
    /// is on the host, and otherwise as part of `step`.
    void copy(gpu_step& step, copy_direction direction, std::size_t offset, std::byte* host,
              std::size_t size, host_side side);

    void queue_copy(gpu_step& step, int ordinal, copy_direction direction,
                    std::span<const copy_range> ranges);

    /// Adds to `pins` a registration of `part`, which it may shorten. `later` means that `resume`
    /// will be called, or that `account` is full until earlier pieces finish: ask again then.
    pinning pin_next(pin_set& pins, extent& part, access rights, std::size_t& account);

    /// Pins host memory of the library's for the GPU that this buffer is on.
    void pin_for_gpu(shared_block& block);

    [[nodiscard]] buffer_shape shape() const noexcept;

    void bind(connection& to) noexcept;
    [[nodiscard]] bool ended() const noexcept { return ended_; }
    void retire_if_idle() noexcept;

    /// Carries on after the stream or a registration.
    virtual void resume() = 0;

    /// Whether the peer has a part in it, so that neither can end without the other.
    [[nodiscard]] virtual bool needs_link() const noexcept = 0;

    /// Ends it on this side alone, which is possible unless it `needs_link`.
    virtual void fail_alone(const error_code& ec) noexcept = 0;

    /// It has ended, and may make itself busy for longer.
    virtual void on_ending() noexcept {}

    /// The GPU failed, or memory ran out.
    void fail(const error_code& ec) noexcept;

    engine& engine_;
    operation& operation_;
    connection* peer_ = nullptr;
    unsigned busy_ = 0;  ///< Things that may still touch the buffer, or this.

private:
    struct stream_gate final : gpu_step {
        using gpu_step::gpu_step;
        void on_finished() override { owner.resume(); }
    };

    struct pin_request {
        std::shared_ptr<registrar> domain;
        extent part;
        access rights = access::source;
        bool answered = false;
        pin result;
    };

    void note_tier(const pin& held, const extent& part) noexcept;

    stream_gate gate_{*this};
    std::unique_ptr<pin_request> request_;
    bool ended_ = false;
};

}  // namespace millrace::detail
