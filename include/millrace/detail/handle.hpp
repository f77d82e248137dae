#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <millrace/detail/blocks.hpp>
#include <millrace/detail/operation.hpp>
#include <millrace/detail/segment.hpp>
#include <millrace/match.hpp>
#include <millrace/transfer_options.hpp>
#include <optional>
#include <utility>

namespace millrace::detail {

class core;

/// The state behind a public handle. It keeps the context's core alive, though not running.
class MILLRACE_API handle {
public:
    explicit handle(std::shared_ptr<core> owner) noexcept : owner_(std::move(owner)) {}
    handle(const handle&) = delete;
    handle& operator=(const handle&) = delete;
    virtual ~handle() = default;

    [[nodiscard]] const std::shared_ptr<core>& owner() const noexcept { return owner_; }

private:
    std::shared_ptr<core> owner_;
};

inline constexpr int any_rank = -1;

/// Stands in for a -1 that the caller gave as a rank, which is an error.
inline constexpr int minus_one = std::numeric_limits<int>::min();

/// A handle that can be received from. Only a communicator looks at `rank`.
class MILLRACE_API source : public handle {
public:
    using handle::handle;

    virtual void receive(operation& done, int rank, match tags, segments room,
                         const transfer_options& how) = 0;
    virtual void receive(operation& done, int rank, match tags, const segment_blocks& room,
                         const transfer_options& how) = 0;
};

/// A source of many messages, which can be searched.
class MILLRACE_API mailbox : public source {
public:
    using source::source;

    virtual void probe(operation& done, int rank, match tags, const transfer_options& how) = 0;
    virtual std::optional<status> peek(int rank, match tags) = 0;
    virtual void discard(int rank, match tags) = 0;
};

/// A mailbox that can send as well.
class MILLRACE_API channel : public mailbox {
public:
    using mailbox::mailbox;

    /// Sends a small message from pageable memory, if that can be done on the spot, and fills in
    /// `result` unless that is null. `send` tries the same first; this is for a caller that can
    /// then spare itself the upkeep of an operation.
    virtual bool try_send(int rank, std::uint64_t tag, segment data, status* result) noexcept = 0;

    virtual void send(operation& done, int rank, std::uint64_t tag, segments data,
                      const transfer_options& how) = 0;
    virtual void send(operation& done, int rank, std::uint64_t tag, const segment_blocks& data,
                      const transfer_options& how) = 0;
};

/// Turns a delivered completion into the operation's result. Each result type specialises it;
/// those that are handles take `done.object` over, so only their first call yields it.
template <class Result>
struct result_of;

template <>
struct result_of<void> {
    static void take(operation& /*done*/, const std::shared_ptr<core>& /*owner*/) noexcept {}
};

template <>
struct result_of<status> {
    static status take(operation& done, const std::shared_ptr<core>& /*owner*/) noexcept {
        return done.result;
    }
};

/// Asks the engine to withdraw the operation. Harmless once it has completed.
MILLRACE_API void cancel(core& owner, operation& done) noexcept;

/// The same, even if it has matched.
MILLRACE_API void abort(core& owner, operation& done) noexcept;

/// Completes an operation that was started on an empty handle.
MILLRACE_API void reject_empty_handle(operation& done) noexcept;

}  // namespace millrace::detail
