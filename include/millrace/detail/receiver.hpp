#pragma once

#include <boost/asio/any_io_executor.hpp>
#include <memory>
#include <millrace/message.hpp>
#include <optional>

namespace millrace::detail {

/// The ways to receive that `endpoint` (from its peer) and `context` (from any) have in common.
///
/// Handlers run on their associated executor, by default the context's. Every cancellation type,
/// like a timeout, withdraws an operation that has not matched yet; one that has, finishes.
template <class State>
class receiver {
public:
    using executor_type = boost::asio::any_io_executor;

    [[nodiscard]] executor_type get_executor() const noexcept { return executor_of(state_.get()); }

    /// Receives the first message that `tags` accepts. Signature `void(error_code, status)`.
    ///
    /// `room` is any buffer, buffer sequence, vector or span, in host or GPU memory. The list is
    /// copied; the bytes must outlive the operation. A longer message fills it and gives
    /// `error::truncated`.
    template <mutable_buffers Buffers, token Token = default_token>
    auto async_receive(match tags, Buffers&& room, const transfer_options& how,
                       Token&& token = {}) const {
        return launch<status, start_receive>(state_, std::forward<Token>(token), any_rank, tags,
                                             as_buffers(room), how);
    }

    template <mutable_buffers Buffers, token Token = default_token>
    auto async_receive(match tags, Buffers&& room, Token&& token = {}) const {
        return async_receive(tags, room, transfer_options{}, std::forward<Token>(token));
    }

    template <mutable_buffers Buffers>
    status receive(match tags, Buffers&& room, const transfer_options& how = {}) const {
        return async_receive(tags, room, how, use_request).wait();
    }

    template <mutable_buffers Buffers>
    status receive(match tags, Buffers&& room, const transfer_options& how, error_code& ec) const {
        return block_on([&] { return async_receive(tags, room, how, use_request); }, ec);
    }

    template <mutable_buffers Buffers>
    status receive(match tags, Buffers&& room, error_code& ec) const {
        return receive(tags, room, {}, ec);
    }

    /// Claims the first message that `tags` accepts, so that its size is known before it is
    /// received. It takes its turn among the receives. Signature `void(error_code, message)`.
    template <token Token = default_token>
    auto async_probe(match tags, const transfer_options& how, Token&& token = {}) const {
        return launch<message, start_probe>(state_, std::forward<Token>(token), any_rank, tags,
                                            how);
    }

    template <token Token = default_token>
    auto async_probe(match tags, Token&& token = {}) const {
        return async_probe(tags, transfer_options{}, std::forward<Token>(token));
    }

    [[nodiscard]] message probe(match tags, const transfer_options& how = {}) const {
        return async_probe(tags, how, use_request).wait();
    }

    message probe(match tags, const transfer_options& how, error_code& ec) const {
        return block_on([&] { return async_probe(tags, how, use_request); }, ec);
    }

    message probe(match tags, error_code& ec) const { return probe(tags, {}, ec); }

    /// Describes the message that a receive would get now. It claims nothing and never waits.
    [[nodiscard]] std::optional<status> try_peek(match tags) const {
        return state_ ? state_->peek(any_rank, tags) : std::nullopt;
    }

    /// A receive that throws its one message away, now or when it comes: what to do about a reply
    /// after a timeout. It keeps neither an endpoint open nor an `io_context` running.
    void discard(match tags) const {
        if (state_) {
            state_->discard(any_rank, tags);
        }
    }

protected:
    receiver() = default;
    receiver(const receiver&) = default;
    receiver(receiver&&) noexcept = default;
    receiver& operator=(const receiver&) = default;
    receiver& operator=(receiver&&) noexcept = default;
    ~receiver() = default;

    std::shared_ptr<State> state_;
};

}  // namespace millrace::detail
