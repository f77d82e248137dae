#include <pthread.h>

#include <atomic>
#include <boost/asio/bind_allocator.hpp>
#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/bind_executor.hpp>
#include <boost/asio/cancellation_signal.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/strand.hpp>
#include <boost/asio/system_executor.hpp>
#include <deque>
#include <filesystem>
#include <fstream>
#include <thread>

#include "rig/rig.hpp"

namespace millrace::test {
namespace {

std::string thread_name() {
    std::array<char, 16> name{};
    pthread_getname_np(pthread_self(), name.data(), name.size());
    return name.data();
}

/// What became of one handler.
struct fate {
    /// A handler for any operation. One type for all keeps the instantiations few.
    struct handler {
        std::shared_ptr<fate> of;

        template <class... Result>
        void operator()(error_code ec, Result... /*result*/) const {
            of->error = ec;
            of->thread = std::this_thread::get_id();
            of->name_of_thread = thread_name();
            if (of->then) {
                of->then();
            }
            ++of->calls;
        }
    };

    handler watch() {
        return {{this, [](fate* self) { self->destroyed = true; }}};
    }

    std::function<void()> then;
    error_code error;
    std::thread::id thread;
    std::string name_of_thread;
    std::atomic<int> calls = 0;
    std::atomic<bool> destroyed = false;
};

struct ledger {
    std::atomic<int> made = 0;
    std::atomic<int> outstanding = 0;
};

template <class T>
struct counting_allocator {
    using value_type = T;

    explicit counting_allocator(ledger& in) : book(&in) {}
    template <class U>
    counting_allocator(const counting_allocator<U>& other) : book(other.book) {}

    T* allocate(std::size_t count) {
        ++book->made;
        ++book->outstanding;
        return std::allocator<T>().allocate(count);
    }
    void deallocate(T* block, std::size_t count) {
        std::allocator<T>().deallocate(block, count);
        --book->outstanding;
    }
    friend bool operator==(const counting_allocator&, const counting_allocator&) = default;

    ledger* book;
};

/// Runs until no work is left, which must happen.
void run_dry(asio::io_context& io) {
    io.restart();
    io.run_for(patience());
    REQUIRE(io.stopped());
}

}  // namespace

TEST_CASE("a handler never runs inside the call that started its operation", "[handlers]") {
    asio::io_context io;
    const connected_pair pair(io.get_executor());
    bytes room(small);
    std::array<fate, 5> fates;
    pair.a.send(1, asio::buffer(room));
    eventually([&] { return pair.b.try_peek(1).has_value(); });

    // From a handler, where a dispatch would be inline. Each of these can finish at once.
    asio::post(io, [&] {
        pair.a.async_send(2, asio::buffer(room, 0), fates[0].watch());
        pair.b.async_receive(1, asio::buffer(room), fates[1].watch());
        endpoint().async_close(asio::bind_executor(io, fates[2].watch()));
        pair.left.async_connect("no address", fates[3].watch());
        pair.a.async_probe(9, fates[4].watch());
        pair.a.abort();
        for (const fate& each : fates) {
            CHECK(each.calls == 0);
        }
    });
    run_dry(io);
    for (const fate& each : fates) {
        CHECK(each.calls == 1);
        CHECK(each.thread == std::this_thread::get_id());
    }
}

TEST_CASE("a handler runs on its own executor and holds work on both", "[handlers]") {
    asio::io_context of_context;
    asio::io_context of_handler;
    const connected_pair pair(of_context.get_executor());
    bytes room(small);
    fate received;
    pair.b.async_receive(1, asio::buffer(room), asio::bind_executor(of_handler, received.watch()));
    for (asio::io_context* const io : {&of_context, &of_handler}) {
        io->run_for(2ms);
        CHECK_FALSE(io->stopped());
    }

    pair.a.send(1, asio::buffer("x"));
    eventually([&] { return pair.right.statistics().messages_received == 1; });
    of_context.poll();
    CHECK(received.calls == 0);
    run_dry(of_handler);
    CHECK(received.calls == 1);
    run_dry(of_context);
}

TEST_CASE("handlers on a strand never overlap", "[handlers]") {
    asio::io_context io;
    const connected_pair pair(io.get_executor());
    const auto strand = asio::make_strand(io);
    std::size_t on_strand = 0;
    std::deque<fate> fates(400);
    for (std::size_t i = 0; i < fates.size(); ++i) {
        fates[i].then = [&] { on_strand += strand.running_in_this_thread() ? 1 : 0; };
        auto handler = asio::bind_executor(strand, fates[i].watch());
        if (i % 2 == 0) {
            pair.b.async_receive(1, asio::mutable_buffer(), std::move(handler));
        } else {
            pair.a.async_send(1, asio::const_buffer(), std::move(handler));
        }
    }
    {
        const std::jthread second([&] { io.run_for(patience()); });
        io.run_for(patience());
    }
    CHECK(on_strand == fates.size());
}

TEST_CASE("a handler's allocator is used and its memory is free before the upcall", "[handlers]") {
    asio::io_context io;
    const connected_pair pair(io.get_executor());
    ledger book;
    fate received;
    received.then = [&] { CHECK(book.outstanding == 0); };
    pair.b.async_receive(1, asio::mutable_buffer(),
                         asio::bind_allocator(counting_allocator<char>(book), received.watch()));
    CHECK(book.outstanding > 0);
    pair.a.send(1, asio::const_buffer());
    run_dry(io);
    CHECK(received.calls == 1);
    CHECK(book.outstanding == 0);
}

TEST_CASE("without an executor handlers run on the system's and not the progress thread",
          "[handlers]") {
    bytes room(large);
    const bytes data(large);
    std::array<fate, 3> fates;
    const connected_pair pair;
    CHECK((pair.left.get_executor() == asio::any_io_executor(asio::system_executor())));
    CHECK((pair.a.get_executor() == pair.left.get_executor()));
    CHECK((pair.door.get_executor() == pair.right.get_executor()));

    pair.b.async_receive(1, asio::buffer(room), fates[0].watch());
    pair.a.async_send(1, asio::buffer(data), fates[1].watch());
    pair.a.async_probe(2, {.timeout = 1ms}, fates[2].watch());
    for (const fate& each : fates) {
        eventually([&] { return each.destroyed.load(); });
        CHECK(each.calls == 1);
        CHECK(each.thread != std::this_thread::get_id());
        CHECK(each.name_of_thread != "millrace");
    }

    // That name is the right one to look for: each context has one such thread.
    eventually([] {
        int named = 0;
        for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
            std::string name;
            std::ifstream(thread.path() / "comm") >> name;
            named += name == "millrace" ? 1 : 0;
        }
        return named == 2;
    });
}

TEST_CASE("each cancellation type withdraws each operation", "[cancellation]") {
    using type = asio::cancellation_type;
    asio::io_context io;
    const connected_pair pair(io.get_executor());
    bytes room(large);
    for (const type how : {type::terminal, type::partial, type::total}) {
        std::array<asio::cancellation_signal, 5> signals;
        std::array<fate, 5> fates;
        const auto token = [&](std::size_t i) {
            return asio::bind_cancellation_slot(signals[i].slot(), fates[i].watch());
        };
        pair.a.async_send(1, asio::buffer(room), token(0));
        pair.a.async_receive(2, asio::buffer(room), token(1));
        pair.left.async_probe(3, token(2));
        pair.door.async_accept(token(3));
        pair.a.async_wait_closed(token(4));
        for (asio::cancellation_signal& each : signals) {
            each.emit(how);
        }
        run_dry(io);
        for (std::size_t i = 0; i < fates.size(); ++i) {
            CHECK(fates[i].calls == 1);
            CHECK(fates[i].error == aborted);
            CHECK_FALSE(signals[i].slot().has_handler());
        }
    }
    pair.a.send(1, asio::buffer("x"));
    CHECK(finish(start_receive(pair.b, any_tag, room)).size == sizeof("x"));
}

TEST_CASE("a late cancellation hits neither its operation nor the next", "[cancellation]") {
    asio::io_context io;
    const connected_pair pair(io.get_executor());
    asio::cancellation_signal late;
    asio::cancellation_signal unused;
    fate first;
    fate next;
    pair.b.async_receive(1, asio::mutable_buffer(),
                         asio::bind_cancellation_slot(late.slot(), first.watch()));
    pair.a.send(1, asio::const_buffer());
    eventually([&] { return pair.right.statistics().messages_received == 1; });
    late.emit(asio::cancellation_type::all);
    run_dry(io);
    CHECK(first.error == error_code());

    // The same type of handler, so that it gets the storage that the first has freed.
    pair.b.async_receive(1, asio::mutable_buffer(),
                         asio::bind_cancellation_slot(unused.slot(), next.watch()));
    late.emit(asio::cancellation_type::all);
    unused.emit(asio::cancellation_type::none);
    pair.a.send(1, asio::const_buffer());
    run_dry(io);
    CHECK(next.calls == 1);
    CHECK(next.error == error_code());
}

TEST_CASE("when the io_context goes first its handlers are destroyed uncalled", "[handlers]") {
    bytes room = blank_bytes(large);
    const bytes data = pattern(large, 1);
    std::array<fate, 4> fates;
    const connected_pair pair;
    const endpoint sending = connect_to(pair.left, pair.door.address());
    const endpoint unasked = accept_from(pair.door);
    {
        asio::io_context io;
        const auto token = [&](std::size_t i) { return asio::bind_executor(io, fates[i].watch()); };
        pair.b.async_receive(1, asio::buffer(room), token(0));
        sending.async_send(2, asio::buffer(data), token(1));
        pair.a.async_send(3, asio::const_buffer(), token(2));
        pair.door.async_accept(token(3));
    }
    for (const fate& each : fates) {
        CHECK(each.destroyed);
        CHECK(each.calls == 0);
    }
    // Their buffers are out of use. An announced one costs its connection, and the other lives.
    bytes other(large);
    CHECK(outcome(start_receive(unasked, 2, other)) == error::peer_lost);
    request sent = start_send(pair.a, 1, data);
    CHECK(finish(start_receive(pair.b, any_tag, other)).tag == 3);
    CHECK(finish(start_receive(pair.b, any_tag, other)).tag == 1);
    finish(sent);
    CHECK(is_blank(room));
}

TEST_CASE("a context that outlives the io_context that it was given is closed", "[handlers]") {
    fate pending;
    fate queued;
    std::optional<asio::io_context> io(std::in_place);
    const connected_pair pair(io->get_executor());
    pair.b.async_receive(1, asio::mutable_buffer(), pending.watch());
    io->poll();
    pair.a.async_send(2, asio::const_buffer(), queued.watch());
    io.reset();
    CHECK((pending.destroyed && queued.destroyed));
    CHECK(pending.calls + queued.calls == 0);
    CHECK(outcome(start_receive(pair.b, 1, {})) == error::closed);
}

TEST_CASE("polling for a handler does not starve the executor's other work", "[handlers]") {
    asio::io_context io;
    const connected_pair pair(io.get_executor());
    fate received;
    pair.b.async_receive(1, asio::mutable_buffer(), received.watch());
    int steps = 0;
    std::function<void()> step = [&] {
        if (++steps < 1000) {
            asio::post(io, step);
        } else {
            pair.a.send(1, asio::const_buffer());
        }
    };
    step();
    run_dry(io);
    CHECK(received.calls == 1);
}

TEST_CASE("an exception from a handler leaves run and loses no other handler", "[handlers]") {
    asio::io_context io;
    const connected_pair pair(io.get_executor());
    fate thrower;
    fate other;
    thrower.then = [] { throw std::logic_error("from a handler"); };
    pair.b.async_receive(1, asio::mutable_buffer(), thrower.watch());
    pair.b.async_receive(1, asio::mutable_buffer(), other.watch());
    pair.a.send(1, asio::const_buffer());
    pair.a.send(1, asio::const_buffer());
    CHECK_THROWS_AS(io.run_for(patience()), std::logic_error);
    run_dry(io);
    CHECK(thrower.destroyed);
    CHECK(other.calls == 1);
}

TEST_CASE("a handler may abort or close or destroy and each handler still runs once",
          "[handlers]") {
    using owner = std::optional<connected_pair>;
    const std::array<void (*)(owner&), 6> endings{
        [](owner& pair) { pair->a.abort(); },
        [](owner& pair) { pair->b.abort(); },
        [](owner& pair) { pair->a.close(); },
        [](owner& pair) { pair->b.async_close(use_request).detach(); },
        [](owner& pair) { pair->left = context(); },
        [](owner& pair) { pair.reset(); }};
    const bytes data(large);
    std::vector<bytes> rooms(4, bytes(large));
    for (const auto end : endings) {
        for (std::size_t trigger = 0; trigger < 4; ++trigger) {
            asio::io_context io;
            owner pair(std::in_place, io.get_executor());
            std::array<fate, 10> fates;
            fates[trigger].then = [&] { end(pair); };
            pair->b.async_receive(1, asio::buffer(rooms[0]), fates[0].watch());
            pair->a.async_send(1, asio::buffer(data, small), fates[1].watch());
            pair->b.async_receive(2, asio::buffer(rooms[1]), fates[2].watch());
            pair->a.async_send(2, asio::buffer(data), fates[3].watch());
            pair->b.async_send(3, asio::buffer(data), fates[4].watch());
            pair->a.async_receive(3, asio::buffer(rooms[2]), fates[5].watch());
            pair->a.async_send(4, asio::buffer(data), fates[6].watch());
            pair->b.async_receive(5, asio::buffer(rooms[3]), fates[7].watch());
            pair->a.async_probe(6, fates[8].watch());
            pair->b.async_wait_closed(fates[9].watch());
            run_dry(io);
            for (const fate& each : fates) {
                CHECK(each.calls == 1);
            }
        }
    }
}

}  // namespace millrace::test
