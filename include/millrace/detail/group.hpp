#pragma once

#include <cstddef>
#include <memory>
#include <millrace/detail/handle.hpp>
#include <span>

namespace millrace::detail {

/// Sets each element of `higher` to `op(lower, higher)`, where `lower` is from lower ranks.
struct reduction {
    void (*combine)(void* op, const std::byte* lower, std::byte* higher, std::size_t bytes);
    void* op;
};

/// One message of a collective.
struct leg {
    enum class way : std::uint8_t { send, receive };

    way direction;
    int rank;
    segments bytes;
};

/// What a collective call is. Every rank must make the same.
enum class collective : std::uint8_t {
    barrier,
    broadcast,
    gather,
    allgather,
    scatter,
    alltoall,
    reduce,
    allreduce,
    reduce_scatter,
    scan,
    split,
};

/// The state behind a `communicator`.
class MILLRACE_API group : public channel {
public:
    using channel::channel;

    int rank = 0;
    int size = 1;
    int local_rank = 0;
    int local_size = 1;

    /// The rank in the world of one of its members.
    [[nodiscard]] virtual int world_rank(int member) const noexcept = 0;

    /// A number that the ranks of one host share.
    [[nodiscard]] virtual int host() const noexcept = 0;

    /// `error::peer_lost` once `from`, or for `any_rank` any member, is known to have died.
    virtual error_code death_of(int from) noexcept = 0;

    /// Completes like a probe, but with a `status`, and claims nothing.
    virtual void await_message(operation& done, int from, match tags) = 0;

    /// Starts the next collective call, or a part of the one in progress, and says whether the
    /// communicator is broken. One of the next two follows in any case.
    virtual error_code begin_call(collective kind, int root) noexcept = 0;

    /// A failure breaks the communicator on every rank.
    virtual void end_call(const error_code& outcome) noexcept = 0;

    /// Ends it with a failure too. But if no message has been exchanged, that breaks the
    /// communicator only if some rank goes ahead with the call.
    virtual void refuse_call(const char* cause) noexcept = 0;

    /// One step of the call: runs the legs at once, where no user's receive can match them, and
    /// waits for all. It fails if the communicator breaks, or the two ends of a leg disagree.
    virtual error_code exchange(std::span<const leg> legs) noexcept = 0;

    /// Null for a negative `color`, and on failure.
    virtual std::shared_ptr<group> split(int color, int key, error_code& ec) = 0;

    error_code barrier() noexcept;
    error_code broadcast(int root, segments data) noexcept;
    error_code gather(int root, segment own, segment all) noexcept;
    error_code allgather(segment own, segment all) noexcept;

    // These two pass on what the operation throws. `reduce` changes `values` only on the root.
    error_code reduce(int root, segment values, reduction by);
    error_code allreduce(segment values, reduction by);
};

template <class T, class Op>
reduction reduction_of(Op& op) noexcept {
    static_assert(std::is_trivially_copyable_v<T> && !std::is_const_v<T> && alignof(T) <= 64);
    return {[](void* erased, const std::byte* lower, std::byte* higher, std::size_t bytes) {
                const auto* left = reinterpret_cast<const T*>(lower);
                auto* right = reinterpret_cast<T*>(higher);
                for (std::size_t index = 0; index < bytes / sizeof(T); ++index) {
                    right[index] =
                        static_cast<T>((*static_cast<Op*>(erased))(left[index], right[index]));
                }
            },
            &op};
}

}  // namespace millrace::detail
