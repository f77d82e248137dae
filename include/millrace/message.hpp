#pragma once

#include <memory>
#include <millrace/detail/launch.hpp>

namespace millrace {

namespace detail {
struct message_access;
}

/// A message that a probe has claimed: no other receive can match it. Destroying it unreceived
/// discards it, and its send completes.
class message {
public:
    using executor_type = boost::asio::any_io_executor;

    message() = default;
    message(message&&) noexcept = default;
    message& operator=(message&&) noexcept = default;
    message(const message&) = delete;
    message& operator=(const message&) = delete;
    ~message() = default;

    explicit operator bool() const noexcept { return state_ != nullptr; }
    [[nodiscard]] std::uint64_t tag() const noexcept { return header_.tag; }
    [[nodiscard]] std::size_t size() const noexcept { return header_.size; }
    [[nodiscard]] endpoint_id source() const noexcept { return header_.source; }
    [[nodiscard]] int rank() const noexcept { return header_.rank; }

    [[nodiscard]] executor_type get_executor() const noexcept {
        return detail::executor_of(state_.get());
    }

    /// Receives the message, once. Signature `void(error_code, status)`.
    ///
    /// The bytes of `room` must outlive the operation; this object need not. The message has
    /// already matched, so neither cancellation nor a timeout withdraws it.
    template <detail::mutable_buffers Buffers, detail::token Token = detail::default_token>
    auto async_receive(Buffers&& room, const transfer_options& how, Token&& token = {}) {
        return detail::launch<status, detail::start_receive>(state_, std::forward<Token>(token),
                                                             detail::any_rank, any_tag,
                                                             detail::as_buffers(room), how);
    }

    template <detail::mutable_buffers Buffers, detail::token Token = detail::default_token>
    auto async_receive(Buffers&& room, Token&& token = {}) {
        return async_receive(room, transfer_options{}, std::forward<Token>(token));
    }

    template <detail::mutable_buffers Buffers>
    status receive(Buffers&& room, const transfer_options& how = {}) {
        return async_receive(room, how, use_request).wait();
    }

    template <detail::mutable_buffers Buffers>
    status receive(Buffers&& room, const transfer_options& how, error_code& ec) {
        return detail::block_on([&] { return async_receive(room, how, use_request); }, ec);
    }

    template <detail::mutable_buffers Buffers>
    status receive(Buffers&& room, error_code& ec) {
        return receive(room, {}, ec);
    }

private:
    friend struct detail::message_access;
    friend struct detail::result_of<message>;

    std::shared_ptr<detail::source> state_;
    status header_;
};

template <>
struct detail::result_of<message> {
    MILLRACE_API static message take(operation& done, const std::shared_ptr<core>& owner) noexcept;
};

/// For the MPI layer.
struct detail::message_access {
    static const std::shared_ptr<source>& state(const message& of) noexcept { return of.state_; }
};

}  // namespace millrace
