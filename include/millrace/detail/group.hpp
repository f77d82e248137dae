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

    /// Sends a small message from pageable memory, if that can be done on the spot. `to` is a
    /// member.
    virtual bool try_send(int to, std::uint64_t tag, segment data) noexcept = 0;

    /// Posts a small receive into pageable memory, if no message is waiting and nothing else is
    /// unusual. `from` is a member. On false it has not taken `done`.
    virtual bool try_post(completion& done, int from, match tags, std::byte* room,
                          std::size_t size) noexcept = 0;

    /// Completes like a probe, but with a `status`, and claims nothing.
    virtual void await_message(completion& done, int from, match tags) = 0;

    /// One step of a collective: runs the legs at once, where no user's receive can match them,
    /// and waits for all. It fails if any member has died, or the two ends of a leg differ in size.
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
