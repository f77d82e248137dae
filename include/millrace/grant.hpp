#pragma once

#include <millrace/detail/launch.hpp>
#include <millrace/remote_region.hpp>

namespace millrace {

namespace detail {

struct start_revoke {
    MILLRACE_API void operator()(handle& state, operation& done, const transfer_options& how) const;
};

}  // namespace detail

/// One peer's leave to read or write some memory, from `endpoint::expose`. It keeps its endpoint
/// open. The caller keeps the memory mapped until the grant has been revoked.
class MILLRACE_API grant {
public:
    grant() = default;
    grant(grant&&) noexcept = default;
    grant& operator=(grant&& other) noexcept;
    grant(const grant&) = delete;
    grant& operator=(const grant&) = delete;

    /// Revokes, and waits for that.
    ~grant();

    explicit operator bool() const noexcept { return state_ != nullptr; }

    /// All of it, for the peer.
    [[nodiscard]] remote_region region() const noexcept {
        return state_ ? region_ : remote_region{};
    }

    /// Ends the grant, and the peer's operations on it with `error::access_denied`. Once this has
    /// completed without error no byte is written any more, and no read of later contents succeeds.
    /// Cancelling or timing out ends the wait, not the revocation. Signature `void(error_code)`.
    template <detail::token Token = detail::default_token>
    auto async_revoke(const transfer_options& how, Token&& token = {}) const {
        return detail::launch<void, detail::start_revoke>(state_, std::forward<Token>(token), how);
    }

    template <detail::token Token = detail::default_token>
    auto async_revoke(Token&& token = {}) const {
        return async_revoke(transfer_options{}, std::forward<Token>(token));
    }

    void revoke(const transfer_options& how = {}) const { async_revoke(how, use_request).wait(); }
    void revoke(error_code& ec) const { revoke({}, ec); }
    void revoke(const transfer_options& how, error_code& ec) const {
        detail::block_on([&] { return async_revoke(how, use_request); }, ec);
    }

private:
    friend class endpoint;

    std::shared_ptr<detail::handle> state_;
    remote_region region_;
};

}  // namespace millrace
