#pragma once

#include <functional>
#include <optional>

#include "base/blocks.hpp"
#include "base/intrusive_list.hpp"
#include "mover/gpu_step.hpp"
#include "mover/path_choice.hpp"
#include "mover/pin_set.hpp"
#include "mover/staging_pool.hpp"

namespace millrace::detail {

class lane;
class mover;
struct in_mover;
struct in_line;

/// What the two ends of a transfer have in common: waiting for a stream, for the GPU and for slow
/// jobs, and going back to the customer only when none of them can touch the buffer.
///
/// A customer derives from `outbound` or `inbound`.
class transfer : public list_hook<in_mover>, public list_hook<in_line>, public pooled {
public:
    transfer(const transfer&) = delete;
    transfer& operator=(const transfer&) = delete;
    virtual ~transfer();

    // For its customer.

    /// Holds the data back until the work now on `stream` is done or, without one, the
    /// application's plain copies.
    void follow(std::optional<CUstream_st*> stream);
    [[nodiscard]] bool gated() const noexcept { return gate_.running(); }

    /// Stops it. The link has no job of it any more. The first result stands.
    void end(const error_code& ec) noexcept;

    /// Ends it now, with its connection if the peer has a part in it.
    void abandon() noexcept;

    // For the mover.

    void retire() noexcept;

    /// For the `fetch_queue`: asks for bytes. False if it has to wait for the window, chunks or
    /// pins.
    virtual bool advance() { return true; }

    /// The waker was called, after `mover::await_waking`.
    virtual void on_woken() noexcept {}

    // For its parts.

    [[nodiscard]] mover& in() const noexcept { return mover_; }
    [[nodiscard]] lane& over() const noexcept { return *lane_; }
    [[nodiscard]] const buffer_list& buffer() const noexcept { return buffer_; }
    [[nodiscard]] buffer_shape shape() const noexcept;

    /// Something may touch the buffer, or this, until `end_use`.
    void begin_use() noexcept { ++uses_; }

    /// Fails the transfer with `ec`, or else calls `then` if it can go on.
    template <class Then>
    void end_use(const error_code& ec, const Then& then) noexcept {
        try {
            if (goes_on_after_use(ec)) {
                then();
            }
        } catch (const std::bad_alloc&) {
            fail(error::out_of_resources);
        }
    }

    /// Calls `slow` with the engine free, and afterwards `then` as `end_use` does.
    void off_engine(std::function<void()> slow, std::function<void()> then);

    /// Adds to `pins` a registration of `part`, which it may shorten. `later` means that `resume`
    /// will be called, or that `account` is full until earlier pieces finish: ask again then.
    pinning pin_next(pin_set& pins, extent& part, access rights, usage& account);

    /// What pins host memory of the library's for a GPU, or nothing if that has been tried.
    [[nodiscard]] std::function<void()> pinner_of(const std::shared_ptr<shared_block>& block,
                                                  int ordinal) const;

protected:
    /// The buffer and the report of its path last as long as this.
    transfer(mover& in, const buffer_list& buffer, millrace::path& taken);

    void bind(lane& to) noexcept;

    /// From now on the peer has a part in it, and neither side can end it without the other.
    void engage(std::uint32_t id) noexcept;

    [[nodiscard]] bool engaged() const noexcept { return id_.has_value(); }
    [[nodiscard]] std::uint32_t id() const noexcept { return id_.value_or(0); }
    [[nodiscard]] bool ended() const noexcept { return ended_; }
    [[nodiscard]] millrace::path& taken() const noexcept { return taken_; }

    /// False if there is none to be had yet. `resume` follows, unless `held` is what is full.
    bool take_chunk(staging_pool::chunk& into, usage& held);

    /// The GPU failed, or memory ran out.
    void fail(const error_code& ec) noexcept;

private:
    // What the customer does.

    /// Nothing can touch the buffer any more. It destroys this.
    virtual void on_retired(error_code ec) noexcept = 0;

    /// Ends it on this side alone, which is possible until it is engaged.
    virtual void fail_alone(const error_code& ec) noexcept = 0;

    // What each end does.

    virtual void on_gate_open() = 0;
    virtual void resume() = 0;

    /// It has ended, and may keep itself in use for longer.
    virtual void on_ending() noexcept = 0;

    struct stream_gate final : gpu_step {
        using gpu_step::gpu_step;
        void on_finished() override { owner().on_gate_open(); }
    };

    struct pin_request {
        extent part;
        bool answered = false;
        pin result;
    };

    bool goes_on_after_use(const error_code& ec) noexcept;
    void request_pin(const extent& part, access rights);

    mover& mover_;
    const buffer_list& buffer_;
    millrace::path& taken_;
    lane* lane_ = nullptr;
    stream_gate gate_{*this};
    std::unique_ptr<pin_request> request_;
    error_code outcome_;
    std::optional<std::uint32_t> id_;
    unsigned uses_ = 0;
    bool ended_ = false;
    bool awaits_chunk_ = false;
};

}  // namespace millrace::detail
