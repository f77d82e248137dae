#pragma once

#include <algorithm>
#include <array>
#include <millrace/detail/group.hpp>

namespace millrace::detail {

/// Bruck's allgather: each step doubles the run of parts that a rank has, from its own onwards.
/// `places(first, count)` lists the memory of that many ranks' parts, wrapping round at the end.
template <class Places>
error_code bruck_allgather(group& in, Places places) {
    error_code ec;
    for (int have = 1; have < in.size && !ec; have *= 2) {
        const int count = std::min(have, in.size - have);
        const int from = (in.rank + have) % in.size;
        const int to = (in.rank - have + in.size) % in.size;
        const auto sent = places(in.rank, count);
        const auto room = places(from, count);
        ec = in.exchange(
            std::array<leg, 2>{{{leg::way::receive, from, room}, {leg::way::send, to, sent}}});
    }
    return ec;
}

}  // namespace millrace::detail
