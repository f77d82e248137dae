#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <new>

#include "group/bruck.hpp"
#include "group/collective_call.hpp"
#include "group/group_state.hpp"

// Each takes a number of steps that is logarithmic in the size of the communicator.

namespace millrace::detail {
namespace {

/// Uninitialised and aligned for any element.
class scratch {
public:
    explicit scratch(std::size_t size) noexcept
        : data_(static_cast<std::byte*>(::operator new(size, alignment, std::nothrow))) {}
    scratch(const scratch&) = delete;
    scratch& operator=(const scratch&) = delete;
    ~scratch() { ::operator delete(data_, alignment); }

    [[nodiscard]] std::byte* data() const noexcept { return data_; }

private:
    static constexpr std::align_val_t alignment{64};

    std::byte* data_;
};

error_code send_to(group& in, int rank, segments bytes) noexcept {
    const leg only{leg::way::send, rank, bytes};
    return in.exchange({&only, 1});
}

error_code receive_from(group& in, int rank, segments room) noexcept {
    const leg only{leg::way::receive, rank, room};
    return in.exchange({&only, 1});
}

error_code trade(group& in, int to, segments bytes, int from, segments room) noexcept {
    return in.exchange(
        std::array<leg, 2>{{{leg::way::receive, from, room}, {leg::way::send, to, bytes}}});
}

/// The places in `all` of `count` ranks from `first` on, wrapping round at the end.
std::array<segment, 2> places(segment all, int ranks, int first, int count) noexcept {
    const std::size_t each = all.size / ranks;
    const int before_end = std::min(count, ranks - first);
    return {
        {{all.data + first * each, before_end * each}, {all.data, (count - before_end) * each}}};
}

/// Checks the size of `all`, and puts this rank's part in it. A message does the copy, since either
/// may be in device memory.
error_code place_own(group& in, segment own, segment all) noexcept {
    if (all.size != own.size * in.size) {
        return make_error(error::invalid_argument, "gathering ", own.size, " bytes from each of ",
                          in.size, " ranks needs a buffer of ", own.size * in.size, ", not ",
                          all.size);
    }
    const segment place{all.data + in.rank * own.size, own.size};
    return place.data == own.data ? error_code{}
                                  : trade(in, in.rank, {&own, 1}, in.rank, {&place, 1});
}

error_code require_host(const group& in, segment values) noexcept {
    device* gpu = in.owner()->gpu;
    if (gpu != nullptr && values.size != 0) {
        const memory_kind kind = gpu->classify(values.data).kind;
        if (!on_host(kind) && kind != memory_kind::managed) {
            return explain(error::invalid_argument,
                           "a reduction runs on the CPU, so its values must be in host memory");
        }
    }
    return {};
}

/// A running result, and room for the next operand.
struct accumulator {
    segment total;
    segment other;
    reduction by;

    void absorb(bool other_is_lower) {
        if (!other_is_lower) {
            std::swap(total, other);
        }
        if (total.size != 0) {
            by.combine(by.op, other.data, total.data, total.size);
        }
    }

    void store(segment values) const noexcept {
        if (total.data != values.data && values.size != 0) {
            std::memcpy(values.data, total.data, values.size);
        }
    }
};

// A binomial tree, counted from the root.
error_code broadcast(group& in, int root, segments data) noexcept {
    const int rank = in.rank;
    const int size = in.size;
    error_code ec = check_rank(root, size);
    if (ec) {
        return ec;
    }
    const auto place = static_cast<unsigned>((rank - root + size) % size);
    const auto span = static_cast<int>(place != 0 ? place & -place : std::bit_ceil<unsigned>(size));
    if (place != 0) {
        ec = receive_from(in, (rank - span + size) % size, data);
    }
    std::array<leg, 32> children{};
    std::size_t count = 0;
    for (int step = span / 2; step != 0; step /= 2) {
        if (static_cast<int>(place) + step < size) {
            children[count++] = {leg::way::send, (rank + step) % size, data};
        }
    }
    return ec ? ec : in.exchange({children.data(), count});
}

// The same tree the other way. Each rank passes on its own part and those of its subtree.
error_code gather(group& in, int root, segment own, segment all) noexcept {
    const int rank = in.rank;
    const int size = in.size;
    error_code ec = check_rank(root, size);
    ec = ec || rank != root ? ec : place_own(in, own, all);
    if (ec) {
        return ec;
    }
    const int place = (rank - root + size) % size;
    const int subtree = place != 0 ? std::min(place & -place, size - place) : size;
    const std::size_t relayed = place != 0 ? (subtree - 1) * own.size : 0;
    const scratch relay(relayed);
    if (relay.data() == nullptr) {
        return error::out_of_resources;
    }
    for (int step = 1; step < subtree && !ec; step *= 2) {
        const int child = (rank + step) % size;
        const int count = std::min(step, subtree - step);
        ec = receive_from(in, child,
                          place == 0
                              ? places(all, size, child, count)
                              : std::array<segment, 2>{
                                    {{relay.data() + (step - 1) * own.size, count * own.size}}});
    }
    if (ec || place == 0) {
        return ec;
    }
    return send_to(in, (rank - (place & -place) + size) % size,
                   std::array<segment, 2>{own, {relay.data(), relayed}});
}

error_code allgather(group& in, segment own, segment all) noexcept {
    const auto run_of = [&](int first, int count) { return places(all, in.size, first, count); };
    const error_code ec = place_own(in, own, all);
    return ec ? ec : bruck_allgather(in, run_of);
}

// The tree is rooted at rank 0 whatever `root` is, which keeps the operands in rank order.
error_code reduce(group& in, int root, segment values, reduction by) {
    const int rank = in.rank;
    const int size = in.size;
    error_code ec = check_rank(root, size);
    ec = ec ? ec : require_host(in, values);
    if (ec) {
        return ec;
    }
    const int subtree = rank != 0 ? std::min(rank & -rank, size - rank) : size;
    const std::size_t stride = subtree > 1 ? round_up(values.size, 64) : 0;
    const scratch spare(2 * stride);
    if (spare.data() == nullptr) {
        return error::out_of_resources;
    }
    accumulator sum{values, {spare.data(), values.size}, by};
    for (int step = 1; step < subtree; step *= 2) {
        ec = receive_from(in, rank + step, {&sum.other, 1});
        if (ec) {
            return ec;
        }
        sum.absorb(false);
        if (sum.other.data == values.data) {
            sum.other.data = spare.data() + stride;
        }
    }
    if (rank != 0 || root != 0) {
        ec = send_to(in, rank != 0 ? rank - (rank & -rank) : root, {&sum.total, 1});
    }
    if (ec || rank != root) {
        return ec;
    }
    if (root != 0) {
        return receive_from(in, 0, {&values, 1});
    }
    sum.store(values);
    return {};
}

// Recursive doubling among a power of two of the ranks. The first few pair off to get down to that.
error_code allreduce(group& in, segment values, reduction by) {
    const int rank = in.rank;
    const int size = in.size;
    error_code ec = require_host(in, values);
    const auto playing = static_cast<int>(std::bit_floor<unsigned>(size));
    const int pairs = size - playing;
    const bool paired = rank < 2 * pairs;
    if (ec || size == 1) {
        return ec;
    }
    if (paired && rank % 2 == 0) {
        ec = send_to(in, rank + 1, {&values, 1});
        return ec ? ec : receive_from(in, rank + 1, {&values, 1});
    }
    const scratch spare(values.size);
    if (spare.data() == nullptr) {
        return error::out_of_resources;
    }
    accumulator sum{values, {spare.data(), values.size}, by};
    if (paired) {
        ec = receive_from(in, rank - 1, {&sum.other, 1});
        if (ec) {
            return ec;
        }
        sum.absorb(true);
    }
    const int seat = paired ? rank / 2 : rank - pairs;
    for (int bit = 1; bit < playing; bit *= 2) {
        const int other = seat ^ bit;
        const int partner = other < pairs ? 2 * other + 1 : other + pairs;
        ec = trade(in, partner, {&sum.total, 1}, partner, {&sum.other, 1});
        if (ec) {
            return ec;
        }
        sum.absorb(other < seat);
    }
    sum.store(values);
    return paired ? send_to(in, rank - 1, {&values, 1}) : ec;
}

}  // namespace

error_code group::barrier() noexcept {
    return collective_call(*this, collective::barrier, 0,
                           [&] { return detail::allreduce(*this, {}, {}); });
}

error_code group::broadcast(int root, segments data) noexcept {
    return collective_call(*this, collective::broadcast, root,
                           [&] { return detail::broadcast(*this, root, data); });
}

error_code group::gather(int root, segment own, segment all) noexcept {
    return collective_call(*this, collective::gather, root,
                           [&] { return detail::gather(*this, root, own, all); });
}

error_code group::allgather(segment own, segment all) noexcept {
    return collective_call(*this, collective::allgather, 0,
                           [&] { return detail::allgather(*this, own, all); });
}

error_code group::reduce(int root, segment values, reduction by) {
    return collective_call(*this, collective::reduce, root,
                           [&] { return detail::reduce(*this, root, values, by); });
}

error_code group::allreduce(segment values, reduction by) {
    return collective_call(*this, collective::allreduce, 0,
                           [&] { return detail::allreduce(*this, values, by); });
}

}  // namespace millrace::detail
