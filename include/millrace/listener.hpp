#pragma once

#include <memory>
#include <millrace/endpoint.hpp>
#include <string>

namespace millrace {

namespace detail {

struct start_accept {
    MILLRACE_API void operator()(handle& state, operation& done, const transfer_options& how) const;
};

}  // namespace detail

/// Accepts connections. As with TCP, a peer's connect may complete before it is accepted; its
/// messages match only from then on.
class MILLRACE_API listener {
public:
    using executor_type = boost::asio::any_io_executor;

    listener() = default;
    listener(listener&&) noexcept = default;
    listener(const listener&) = delete;
    listener& operator=(const listener&) = delete;
    ~listener() { close(); }

    listener& operator=(listener&& other) noexcept {
        listener old(std::move(other));
        state_.swap(old.state_);
        return *this;
    }

    explicit operator bool() const noexcept { return state_ != nullptr; }

    [[nodiscard]] executor_type get_executor() const noexcept {
        return detail::executor_of(state_.get());
    }

    /// What a peer passes to `context::async_connect`, with the port that was really bound.
    [[nodiscard]] std::string address() const;

    /// Takes the next connection. Every cancellation type withdraws it.
    /// Signature `void(error_code, endpoint)`.
    template <detail::token Token = detail::default_token>
    auto async_accept(const transfer_options& how, Token&& token = {}) const {
        return detail::launch<endpoint, detail::start_accept>(state_, std::forward<Token>(token),
                                                              how);
    }

    template <detail::token Token = detail::default_token>
    auto async_accept(Token&& token = {}) const {
        return async_accept(transfer_options{}, std::forward<Token>(token));
    }

    [[nodiscard]] endpoint accept(const transfer_options& how = {}) const {
        return async_accept(how, use_request).wait();
    }
    endpoint accept(error_code& ec) const { return accept({}, ec); }
    endpoint accept(const transfer_options& how, error_code& ec) const {
        return detail::block_on([&] { return async_accept(how, use_request); }, ec);
    }

    /// Frees the port, and aborts pending accepts and the connections not yet accepted.
    void close() noexcept;

private:
    friend class context;

    std::shared_ptr<detail::handle> state_;
};

}  // namespace millrace
