// Every rank of a job runs each of these, whatever the job's size.

#include <algorithm>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/deferred.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/asio/use_future.hpp>
#include <numeric>
#include <set>

#include "group/joined.hpp"

namespace millrace::test {
namespace {

namespace asio = boost::asio;
using namespace std::chrono_literals;

/// Nothing, something eager, and something that is not.
constexpr std::array<std::size_t, 3> counts{0, 3, 40'001};

std::vector<int> numbers(int from, std::size_t count) {
    std::vector<int> made(count);
    std::iota(made.begin(), made.end(), from);
    return made;
}

std::set<int> roots(int size) {
    return {0, size / 2, size - 1};
}

/// The map x -> ax + b. Composing two is associative and not commutative.
struct affine {
    std::uint32_t a;
    std::uint32_t b;

    bool operator==(const affine&) const = default;
};

affine compose(affine first, affine then) {
    return {then.a * first.a, (then.a * first.b) + then.b};
}

std::vector<affine> maps_of(int first_rank, int last_rank, std::size_t count) {
    std::vector<affine> made(count, {1, 0});
    for (int rank = first_rank; rank <= last_rank; ++rank) {
        for (std::uint32_t index = 0; index < count; ++index) {
            made[index] = compose(made[index], {(2U * rank) + 3, index + (rank * rank) + 1});
        }
    }
    return made;
}

asio::awaitable<int> pass_on(communicator world, int to, int from) {
    int value = world.rank();
    co_await world.async_send(to, 4, bytes(value), asio::use_awaitable);
    message found = co_await world.async_probe(from, 4, asio::use_awaitable);
    co_await found.async_receive(bytes(value), asio::use_awaitable);
    co_return value;
}

}  // namespace

TEST_CASE_METHOD(joined, "a rank is connected only to its neighbours and those it talks to") {
    const auto settles_at = [&](int count) {
        return eventually([&] { return std::cmp_equal(ctx.statistics().open_endpoints, count); });
    };
    REQUIRE(settles_at(std::min(size - 1, 2)));
    // Twice round the ring, which connects nobody, so that all have counted before any goes on.
    const auto go_round = [&] {
        for (int lap = 0; lap < 2; ++lap) {
            int nothing = 0;
            if (rank == 0) {
                world.send(next, 0, bytes(nothing));
            }
            world.receive(previous, 0, bytes(nothing));
            if (rank != 0) {
                world.send(next, 0, bytes(nothing));
            }
        }
    };
    go_round();
    if (size < 4) {
        return;
    }
    int value = rank;
    if (rank == 2) {
        world.send(0, 1, bytes(value));
    } else if (rank == 0) {
        REQUIRE(world.receive(any_source, 1, bytes(value)).rank == 2);
    }
    REQUIRE(settles_at(rank == 0 || rank == 2 ? 3 : 2));
    go_round();
}

TEST_CASE_METHOD(joined, "ranks that all start at once get one connection each and keep order") {
    std::vector<std::vector<int>> sent;
    std::vector<request> sends;
    for (const std::size_t count : counts) {
        sent.push_back(numbers(rank, count));
        for (int to = 0; to < size; ++to) {
            sends.push_back(world.async_send(to, count, asio::buffer(sent.back()), use_request));
        }
    }
    for (int from = 0; from < size; ++from) {
        for (const std::size_t count : counts) {
            std::vector<int> room(count);
            const status got = world.receive(from, any_tag, asio::buffer(room));
            REQUIRE((got.rank == from && got.tag == count && room == numbers(from, count)));
        }
    }
    wait_all(sends);
    REQUIRE(eventually([&] { return std::cmp_equal(ctx.statistics().open_endpoints, size); }));
    world.barrier();
}

TEST_CASE_METHOD(joined, "a receive from any source says which rank sent") {
    int value = rank;
    world.send(size - 1, 7, bytes(value));
    if (rank == size - 1) {
        std::set<int> senders;
        for (int each = 0; each < size; ++each) {
            const status got = world.receive(any_source, 7, bytes(value));
            REQUIRE(got.rank == value);
            senders.insert(value);
        }
        REQUIRE(std::ssize(senders) == size);
    }
}

TEST_CASE_METHOD(joined, "a peek leaves a rank's message and a probe claims it") {
    int value = rank;
    world.send(next, 5, bytes(value));
    REQUIRE(eventually([&] { return world.try_peek(previous, 5).has_value(); }));
    REQUIRE(world.try_peek(any_source, any_tag).value_or(status{}).rank == previous);
    REQUIRE(!world.try_peek(previous, 6));
    REQUIRE(world.try_peek(rank, 5).has_value() == (size == 1));
    message found = world.probe(any_source, 5);
    REQUIRE((found.rank() == previous && found.size() == sizeof value));
    REQUIRE(!world.try_peek(any_source, any_tag));
    REQUIRE(found.receive(bytes(value)).rank == previous);
    REQUIRE(value == previous);
}

TEST_CASE_METHOD(joined, "a synchronous send to oneself waits for its receive") {
    const std::vector<int> sent = numbers(rank, 1'000'000);
    std::vector<int> room(sent.size());
    request send =
        world.async_send(rank, 1, asio::buffer(sent), {.synchronous = true}, use_request);
    REQUIRE(eventually([&] { return world.try_peek(rank, 1).has_value(); }));
    REQUIRE(!send.test());
    world.receive(rank, 1, asio::buffer(room));
    send.wait();
    REQUIRE((room == sent));
}

TEST_CASE("ranks send and receive under every completion token") {
    asio::io_context io;
    const context ctx{io.get_executor()};
    const auto world = communicator::world(ctx);
    const int next = (world.rank() + 1) % world.size();
    const int previous = (world.rank() + world.size() - 1) % world.size();
    int own = world.rank();
    std::array got{-1, -1, -1};
    int handled = 0;
    const auto count = [&](error_code ec, status /*result*/) { handled += ec ? 0 : 1; };

    world.async_send(next, 1, bytes(own), count);
    world.async_receive(previous, 1, bytes(got[0]), count);
    auto later = world.async_receive(any_source, 2, bytes(got[1]), asio::deferred);
    world.async_send(next, 2, bytes(own), asio::deferred)(count);
    std::move(later)(count);
    auto sent = world.async_send(next, 3, bytes(own), asio::use_future);
    auto received = world.async_receive(previous, 3, bytes(got[2]), asio::use_future);
    auto passed = asio::co_spawn(io, pass_on(world, next, previous), asio::use_future);
    REQUIRE(handled == 0);
    io.run();

    REQUIRE(handled == 4);
    REQUIRE(sent.get().size == sizeof own);
    REQUIRE(received.get().rank == previous);
    REQUIRE(passed.get() == previous);
    REQUIRE(std::ranges::count(got, previous) == 3);
}

TEST_CASE_METHOD(joined, "a receive that times out or is cancelled leaves the rank reachable") {
    const int far = (rank + (size / 2)) % size;
    int value = rank;
    error_code ec;
    world.receive(far, 1, bytes(value), {.timeout = 1ms}, ec);
    REQUIRE(ec == asio::error::timed_out);
    request never = world.async_receive(any_source, 1, bytes(value), use_request);
    never.cancel();
    never.wait(ec);
    REQUIRE(ec == asio::error::operation_aborted);
    world.barrier();
    world.send((rank + size - (size / 2)) % size, 1, bytes(value));
    world.receive(far, 1, bytes(value));
    REQUIRE(value == far);
}

TEST_CASE_METHOD(joined, "a rank that does not exist and an empty communicator are errors") {
    int value = 0;
    error_code ec;
    for (const int bad : {-1, -2, size}) {
        world.send(bad, 0, bytes(value), ec);
        REQUIRE(ec == error::invalid_argument);
        world.receive(bad, 0, bytes(value), ec);
        REQUIRE(ec.message().starts_with("there is no rank " + std::to_string(bad)));
        world.dup().broadcast(bad, bytes(value), ec);
        REQUIRE(ec.message().find("there is no rank") != std::string::npos);
        REQUIRE_THROWS(world.try_peek(bad, 0));
        REQUIRE_THROWS(world.discard(bad, 0));
        ec = {};
        REQUIRE_FALSE(world.try_peek(bad, 0, ec));
        REQUIRE(ec == error::invalid_argument);
    }
    REQUIRE_THROWS(world.try_peek(std::uint64_t{1} << 32U, 0));
    world.dup().allgather(bytes(value), {}, ec);
    REQUIRE(ec.message().find("needs a buffer of") != std::string::npos);
    communicator{}.send(0, 0, bytes(value), ec);
    REQUIRE(ec == error::invalid_argument);
    REQUIRE_THROWS(communicator{}.barrier());
    world.barrier();
}

TEST_CASE_METHOD(joined, "no wildcard reaches another communicator's messages or a collective's") {
    const communicator copy = world.dup();
    REQUIRE(
        (copy.rank() == rank && copy.size() == size && copy.local_size() == world.local_size()));
    int stray = 0;
    request outside = ctx.async_receive(any_tag, bytes(stray), use_request);
    request inside = world.async_receive(any_source, any_tag, bytes(stray), use_request);
    int value = rank;
    copy.send(next, 0, bytes(value));
    REQUIRE(copy.receive(any_source, any_tag, bytes(value)).rank == previous);
    world.barrier();
    REQUIRE(!outside.test());
    REQUIRE(!inside.test());
}

TEST_CASE_METHOD(joined, "a split groups ranks by colour and orders them by key") {
    const communicator half = world.split(rank % 2, -rank);
    std::vector<int> expected;
    for (int each = size - 1; each >= 0; --each) {
        if (each % 2 == rank % 2) {
            expected.push_back(each);
        }
    }
    std::vector<int> members(half.size());
    int own = rank;
    half.allgather(bytes(own), asio::buffer(members));
    REQUIRE(members == expected);
    REQUIRE(members[half.rank()] == rank);

    half.send((half.rank() + 1) % half.size(), 0, bytes(own));
    const status got = half.receive(any_source, 0, bytes(own));
    REQUIRE(members.at(got.rank) == own);

    // The ranks have now made different numbers of communicators.
    const communicator extra = rank % 2 == 0 ? half.dup() : half;
    const communicator rest = world.split(rank == 0 ? -1 : 0);
    REQUIRE(rest.size() == (rank == 0 ? 0 : size - 1));
    if (rest) {
        REQUIRE(rest.rank() == rank - 1);
        rest.barrier();
    }
}

TEST_CASE_METHOD(joined, "local ranks number the ranks of a host in order") {
    std::vector<std::array<int, 2>> all(size);
    const std::array own{world.local_rank(), world.local_size()};
    world.allgather(asio::buffer(own), asio::buffer(all));
    for (int each = 0; each < size; ++each) {
        // Every launch of these tests gives each host a run of equally many ranks.
        REQUIRE(all[each] == std::array{each % own[1], own[1]});
    }
}

TEST_CASE_METHOD(joined, "nobody leaves a barrier before the last rank has entered it") {
    int nothing = 0;
    for (const int late : roots(size)) {
        for (int other = 0; other < size && rank == late; ++other) {
            error_code ec;
            world.receive(other, 9, bytes(nothing), {.timeout = 2ms}, ec);
            REQUIRE(ec == asio::error::timed_out);
        }
        world.barrier();
        world.send(late, 9, bytes(nothing));
        for (int other = 0; other < size && rank == late; ++other) {
            world.receive(other, 9, bytes(nothing));
        }
    }
}

TEST_CASE_METHOD(joined, "a broadcast gives every rank the root's bytes") {
    for (int root = 0; root < size; ++root) {
        for (const std::size_t count : counts) {
            std::vector<int> data = numbers(rank, count);
            world.broadcast(root, asio::buffer(data));
            REQUIRE((data == numbers(root, count)));
        }
    }
    std::vector<int> large = numbers(rank, 2'000'000);
    world.broadcast(size - 1, asio::buffer(large));
    REQUIRE((large == numbers(size - 1, large.size())));
}

TEST_CASE_METHOD(joined, "gathers put the parts in rank order, also in place") {
    for (const std::size_t count : counts) {
        const std::vector<int> own = numbers(rank * static_cast<int>(count), count);
        const std::vector<int> whole = numbers(0, size * count);
        for (const int root : roots(size)) {
            std::vector<int> all(rank == root ? whole.size() : 0);
            world.gather(root, asio::buffer(own), asio::buffer(all));
            REQUIRE((rank != root || all == whole));
        }
        std::vector<int> all(whole.size());
        world.allgather(asio::buffer(own), asio::buffer(all));
        REQUIRE((all == whole));

        std::ranges::fill(all, -1);
        const std::span place = std::span(all).subspan(rank * count, count);
        std::ranges::copy(own, place.begin());
        world.allgather(asio::buffer(place.data(), place.size_bytes()), asio::buffer(all));
        REQUIRE((all == whole));
    }
}

TEST_CASE_METHOD(joined, "reductions apply their operation in rank order") {
    for (const std::size_t count : counts) {
        const std::vector<affine> own = maps_of(rank, rank, count);
        const std::vector<affine> total = maps_of(0, size - 1, count);
        for (const int root : roots(size)) {
            std::vector<affine> values = own;
            world.reduce(root, std::span{values}, compose);
            REQUIRE((values == (rank == root ? total : own)));
        }
        std::vector<affine> values = own;
        world.allreduce(values, compose);
        REQUIRE((values == total));
    }
}

TEST_CASE_METHOD(joined, "a rank that expects another size than was broadcast is told so") {
    std::vector<int> data(rank == size - 1 ? 1 : 2);
    error_code ec;
    world.dup().broadcast(0, asio::buffer(data), ec);
    world.barrier();  // A rank that left before the news reached its partner would be the cause.
    INFO(ec.message());
    if (size > 1 && rank == size - 1) {
        REQUIRE(ec == error::invalid_argument);
    } else {
        REQUIRE((!ec || ec == error::communicator_broken));
    }
}

TEST_CASE_METHOD(joined,
                 "asking for the world again gives the same one, or a new one once it is gone") {
    int value = rank;
    communicator::world(ctx).send(next, 0, bytes(value));
    world.receive(previous, 0, bytes(value));
    REQUIRE(value == previous);

    world.send(next, 0, bytes(value));
    world.barrier();
    world = {};
    world = communicator::world(ctx);
    world.barrier();
    REQUIRE(world.rank() == rank);
    REQUIRE(!world.try_peek(any_source, any_tag));
}

}  // namespace millrace::test
