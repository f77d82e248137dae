// Heat spreads through a cube that is cut into slabs, one for each rank. While the planes on a
// slab's faces travel to its neighbours, the rank computes the planes that do not depend on them.
//
//     millrace-run -n 8 halo_exchange
//
// It prints the same checksum on any number of ranks.

#include <array>
#include <bit>
#include <cstdint>
#include <functional>
#include <iostream>
#include <millrace/millrace.hpp>
#include <span>
#include <vector>

namespace {

constexpr int side = 96;
constexpr int steps = 50;
constexpr std::size_t row = side + 2;  // With a cold cell at each end.

using plane = std::array<double, row * row>;

/// Planes 1 to `depth` are this rank's. Plane 0 and the last are copies of its neighbours'.
using slab = std::vector<plane>;

constexpr std::uint64_t upwards = 0;
constexpr std::uint64_t downwards = 1;

slab make_slab(int first, int depth) {
    slab cells(depth + 2);
    for (int z = 1; z <= depth; ++z) {
        for (std::size_t y = 1; y <= side; ++y) {
            for (std::size_t x = 1; x <= side; ++x) {
                cells[z][(y * row) + x] = static_cast<double>((x + 3 * y) * (first + z) % 101);
            }
        }
    }
    return cells;
}

void relax(const slab& from, slab& to, int z) {
    for (std::size_t y = 1; y <= side; ++y) {
        for (std::size_t at = (y * row) + 1; at <= (y * row) + side; ++at) {
            const plane& own = from[z];
            to[z][at] = (own[at - 1] + own[at + 1] + own[at - row] + own[at + row] +
                         from[z - 1][at] + from[z + 1][at]) /
                        6;
        }
    }
}

void step(const millrace::communicator& world, slab& now, slab& next) {
    using boost::asio::buffer;
    using millrace::use_request;
    const int depth = static_cast<int>(now.size()) - 2;
    const int below = (world.rank() + world.size() - 1) % world.size();
    const int above = (world.rank() + 1) % world.size();

    std::array halo{world.async_receive(below, upwards, buffer(now[0]), use_request),
                    world.async_receive(above, downwards, buffer(now[depth + 1]), use_request),
                    world.async_send(above, upwards, buffer(now[depth]), use_request),
                    world.async_send(below, downwards, buffer(now[1]), use_request)};
    for (int z = 2; z < depth; ++z) {
        relax(now, next, z);
    }
    millrace::wait_all(halo);
    relax(now, next, 1);
    relax(now, next, depth);
    now.swap(next);
}

/// A sum of integers, which unlike one of doubles does not depend on how it is split up.
std::uint64_t checksum(const slab& cells, int first) {
    std::uint64_t sum = 0;
    for (std::size_t z = 1; z + 1 < cells.size(); ++z) {
        for (const double cell : cells[z]) {
            sum += std::bit_cast<std::uint64_t>(cell) * (first + z);
        }
    }
    return sum;
}

}  // namespace

int main() try {
    const millrace::context ctx{};
    const auto world = millrace::communicator::world(ctx);
    if (world.size() > side) {
        std::cerr << "there is work for at most " << side << " ranks\n";
        return 1;
    }
    const int first = side * world.rank() / world.size();
    const int depth = (side * (world.rank() + 1) / world.size()) - first;

    slab now = make_slab(first, depth);
    slab next = now;
    for (int done = 0; done < steps; ++done) {
        step(world, now, next);
    }

    std::uint64_t sum = checksum(now, first);
    world.reduce(0, std::span{&sum, 1}, std::plus{});
    if (world.rank() == 0) {
        std::cout << "ranks " << world.size() << ", checksum " << std::hex << sum << '\n';
    }
} catch (const std::exception& problem) {
    std::cerr << problem.what() << '\n';
    return 1;
}
