#pragma once

#include <list>

#include "protocol/arrival.hpp"
#include "protocol/staging.hpp"
#include "protocol/transfer.hpp"

namespace millrace::detail {

/// The receiver's end of a matched message. It cuts the buffer into windows, and asks for each
/// only once its bytes have somewhere to land, so every piece can be taken as it comes.
class inbound final : public transfer {
public:
    explicit inbound(receive_operation& of);

    void start(arrival::pointer message) noexcept;
    [[nodiscard]] arrival& message() const noexcept { return *message_; }

    void on_ready();
    void on_data(const wire::control& frame, frame_view bytes);
    void on_stream(const wire::control& frame);
    void on_stream_received();
    void on_offer(const wire::control& frame, frame_view places);

    /// Opens windows. False if it has to wait for chunks or pins that earlier windows hold.
    bool advance();

private:
    struct window final : gpu_step {
        window(inbound& of, std::size_t from) noexcept : gpu_step(of), offset(from) {}
        void on_finished() override;

        std::size_t offset;
        std::size_t size = 0;
        std::size_t promised = 0;  ///< Bytes that the sender has supplied or offered.
        std::size_t landed = 0;
        bool asked = false;
        std::uint8_t reach = 0;
        staging_pool::chunk chunk;
        pin_set pins;
    };

    /// An offer that is being fetched.
    struct fetch final : gpu_step, read_job {
        fetch(inbound& of, window& in, const wire::control& frame) noexcept
            : gpu_step(of), into(in), offer(frame) {}
        void on_finished() override;
        void on_read_done(bool arrived) override;

        window& into;
        wire::control offer;
        std::shared_ptr<shared_block> block;
        std::vector<std::shared_ptr<const void>> loans;
        std::list<fetch, block_allocator<fetch>>::iterator self;
    };

    struct upload_step final : gpu_step {
        using gpu_step::gpu_step;
        void on_finished() override;
    };

    void resume() override;
    [[nodiscard]] bool needs_link() const noexcept override;
    void fail_alone(const error_code& ec) noexcept override;

    bool prepare(window& next);
    pinning pin_window(window& next);
    bool stage_window(window& next);
    void ask(window& next);
    void want(const window& in, std::size_t offset, std::size_t size);

    /// The window that a piece is for, or null after a violation.
    window* claim(const wire::control& piece);
    bool start_read(fetch& job, frame_view places);
    bool start_device_copy(fetch& job, frame_view places);
    void on_fetched(fetch& job, bool arrived);
    void on_landed(window& in, std::size_t size);
    void close(window& in);
    void finish_if_whole();
    void note(protocol way) noexcept;

    // In device_paths.cpp.
    [[nodiscard]] std::optional<int> copying_gpu() const;
    [[nodiscard]] bool may_borrow(const buffer_shape& room) const;
    bool gpu_writes(const extent& part, int ordinal, memory_info& known);
    const std::byte* borrow(fetch& job, const wire::place& where, int ordinal);
    bool reads_in_process(const std::byte* from, int ordinal, memory_info& known);
    bool start_borrowed_copy(fetch& job, frame_view places);

    receive_operation& receive_;
    arrival::pointer message_;
    std::size_t size_ = 0;    ///< What fits in the buffer.
    std::size_t opened_ = 0;  ///< How far the windows that were asked for reach.
    std::list<window, block_allocator<window>> windows_;
    std::list<fetch, block_allocator<fetch>> fetches_;
    upload_step upload_{*this};
    window* streaming_ = nullptr;
    std::size_t streaming_size_ = 0;
    bool nic_wrote_device_ = false;
};

}  // namespace millrace::detail
