// The paths on one host where the receiver's GPU reads the sender's memory.

#include "cuda/gpu_buffer.hpp"
#include "rig/process.hpp"

using namespace millrace;
using namespace millrace::test;

namespace {

/// Large enough to be worth a turn on the GPU.
constexpr std::size_t big = 8 * mib + 5;

/// The process that the test starts. On a real GPU its context is older than its use of CUDA.
struct sender {
    explicit sender(const intercom& test, const options& settings = {})
        : memory(on_real_gpu() ? nullptr : chosen_memory()),
          ctx(forced(settings)),
          peer(connect_to(ctx, test.hear())) {
        if (!memory) {
            memory = chosen_memory();
        }
    }

    void send(std::span<const std::byte> data) const { finish(start_send(peer, 1, data)); }

    std::unique_ptr<test_memory> memory;
    context ctx;
    endpoint peer;
};

/// The test's own process, which used CUDA before it made its context.
struct receiver {
    explicit receiver(peer_process::role role, const options& settings = {})
        : ctx(forced(settings)), other(role) {
        other.say(door.address());
        peer = accept_from(door);
    }

    [[nodiscard]] protocol receive(std::span<std::byte> room) const {
        return finish(start_receive(peer, 1, room)).path.protocol;
    }

    /// Only the simulated device counts.
    void imported(std::size_t in_all, std::size_t still_open) const {
        if (const simulated_device* gpu = memory->simulation()) {
            CHECK(gpu->count().imports == in_all);
            eventually([&] { return gpu->count().open_imports == still_open; });
            CHECK(gpu->misuses().empty());
        }
    }

    void dismiss() {
        other.say("done");
        other.join();
    }

    std::unique_ptr<test_memory> memory = chosen_memory();
    context ctx;
    listener door = ctx.listen(":0");
    peer_process other;
    endpoint peer;
};

void send_registered(const intercom& test) {
    const sender me(test);
    const gpu_buffer data(*me.memory, buffer_kind::device, big + 3, 0);
    registration kept = data.register_with(me.ctx);
    for (std::string order; (order = test.hear()) != "done";) {
        if (order == "ready?") {
            test.say("ready");
        } else if (order == "release") {
            kept = {};
            test.say("released");
        } else {
            me.memory->write(data.data() + 3, pattern(big, std::stoull(order)));
            me.send(data.all().subspan(3));
        }
    }
}

/// Twenty allocations of 8 GiB in turn, which no GPU holds at once.
void send_from_huge_allocations(const sender& me, bool registered) {
    for (std::uint64_t round = 0; round < 20; ++round) {
        const auto huge = me.memory->allocate(buffer_kind::device, 8 * gib);
        const registration kept =
            registered ? me.ctx.register_memory({huge.get(), 8 * gib}) : registration{};
        std::byte* const tail = huge.get() + 8 * gib - big;
        me.memory->write(tail, pattern(big, round));
        me.send({tail, big});
    }
}

void receive_from_huge_allocations(const receiver& me, protocol expected) {
    const gpu_buffer room(*me.memory, buffer_kind::device, big);
    for (std::uint64_t round = 0; round < 20; ++round) {
        CHECK(me.receive(room.all()) == expected);
        CHECK(room.holds(round));
    }
}

}  // namespace

TEST_CASE("within a process one GPU copy moves a device message", "[direct]") {
    const auto memory = chosen_memory();
    const connected_pair link;
    for (const buffer_kind from : {buffer_kind::device, buffer_kind::pooled, buffer_kind::vmm}) {
        for (const buffer_kind to : {buffer_kind::device, buffer_kind::vmm, buffer_kind::pinned}) {
            INFO(to_string(from) << " to " << to_string(to));
            const gpu_buffer data(*memory, from, large, 1);
            const gpu_buffer room(*memory, to, large);
            const simulated_device* gpu = memory->simulation();
            const std::size_t before = gpu != nullptr ? gpu->count().copied_bytes : 0;
            request received = start_receive(link.b, 1, room.all());
            CHECK(finish(start_send(link.a, 1, data.all())).path.protocol == protocol::device_copy);
            CHECK(finish(received).path.protocol == protocol::device_copy);
            CHECK(room.holds(1));
            CHECK((gpu == nullptr || gpu->count().copied_bytes - before == large));
        }
    }
}

TEST_CASE("a message goes from one GPU to another, and may lie on both", "[simulated]") {
    const auto memory = chosen_memory();
    simulated_device& gpus = *memory->simulation();
    const connected_pair link;
    const std::size_t size = GENERATE(small, large, big);
    const std::array parts{gpus.make(detail::memory_kind::device, size, 0),
                           gpus.make(detail::memory_kind::device, size, 1)};
    const auto room = gpus.make(detail::memory_kind::device, 2 * size, GENERATE(0, 1));
    const bytes data = pattern(2 * size, 1);
    gpus.write(parts[0].get(), std::span(data).first(size));
    gpus.write(parts[1].get(), std::span(data).last(size));

    request received = start_receive(link.b, 1, {room.get(), 2 * size});
    const std::array list{asio::buffer(parts[0].get(), size), asio::buffer(parts[1].get(), size)};
    finish(link.a.async_send(1, list, use_request));
    finish(received);
    CHECK(is_pattern(contents(*memory, room.get(), 2 * size), 1));
    CHECK(gpus.misuses().empty());
}

TEST_CASE("one GPU reads another only once that has given the right bytes", "[simulated_direct]") {
    receiver me(send_registered);
    const connected_pair link;
    simulated_device& gpus = *me.memory->simulation();
    const bool corrupt = GENERATE(false, true);
    const bool in_process = GENERATE(false, true);
    if (corrupt) {
        gpus.corrupt_peer_reads();
    }
    const auto room = gpus.make(detail::memory_kind::device, big, 1);
    std::uint64_t seed = 0;
    const auto next = [&] {
        const gpu_buffer data(*me.memory, buffer_kind::pooled, big, ++seed);
        request received = start_receive(in_process ? link.b : me.peer, 1, {room.get(), big});
        if (in_process) {
            finish(start_send(link.a, 1, data.all()));
        } else {
            me.other.say(seed);
        }
        const protocol way = finish(received).path.protocol;
        CHECK(is_pattern(contents(*me.memory, room.get(), big), seed));
        return way;
    };
    CHECK(next() == protocol::staged);
    const auto refused = [&] { return noted(in_process ? link.right : me.ctx, "does not read"); };
    eventually([&] { return next() == protocol::device_copy || refused(); });
    CHECK(refused() == corrupt);
    CHECK(next() == (corrupt ? protocol::staged : protocol::device_copy));
    me.dismiss();
}

TEST_CASE("pool memory goes to the host by its own GPU", "[simulated_direct]") {
    const auto memory = chosen_memory();
    simulated_device& gpus = *memory->simulation();
    const connected_pair link;
    const auto data = gpus.make(detail::memory_kind::device_pooled, large, 1);
    gpus.write(data.get(), pattern(large, 1));
    const gpu_buffer room(*memory, buffer_kind::pinned, large);
    request sent = start_send(link.a, 1, {data.get(), large});
    CHECK(finish(start_receive(link.b, 1, room.all())).path.protocol == protocol::device_copy);
    finish(sent);
    CHECK(room.holds(1));
    CHECK(gpus.misuses().empty());
}

TEST_CASE("an aborted send keeps its buffer while a GPU copy in this process reads it",
          "[simulated_direct]") {
    const auto memory = chosen_memory();
    const connected_pair link;
    const gpu_buffer data(*memory, buffer_kind::device, large, 1);
    const gpu_buffer room(*memory, buffer_kind::device, large);
    memory->simulation()->pause_copies(true);
    request sent = start_send(link.a, 1, data.all());
    eventually([&] { return link.b.try_peek(1).has_value(); });
    request received = start_receive(link.b, 1, room.all());
    link.a.abort();
    CHECK_FALSE(sent.wait_for(20ms));
    memory->simulation()->pause_copies(false);
    CHECK(outcome(sent) == aborted);
    CHECK(outcome(received) == error::peer_lost);
}

TEST_CASE("a peer maps registered device memory once, and until it is released", "[direct]") {
    receiver me(send_registered);
    const gpu_buffer room(*me.memory, buffer_kind::device, big);
    for (std::uint64_t seed = 1; seed <= 3; ++seed) {
        me.other.say(seed);
        CHECK(me.receive(room.all()) == protocol::device_copy);
        CHECK(room.holds(seed));
    }
    me.imported(1, 1);
    me.other.say("release");
    me.other.hear();
    me.other.say(4);
    CHECK(me.receive(room.all()) == protocol::staged);
    CHECK(room.holds(4));
    me.imported(1, 0);
    me.dismiss();
}

TEST_CASE("registered device memory goes straight to host memory that the GPU reaches",
          "[direct]") {
    receiver me(send_registered);
    const gpu_buffer pinned(*me.memory, buffer_kind::pinned, big);
    const allocation block = me.ctx.allocate(big);
    bytes pageable(big);
    const auto arrives = [&](std::span<std::byte> room, std::uint64_t seed) {
        me.other.say(seed);
        const protocol way = me.receive(room);
        CHECK(is_pattern(room, seed));
        return way;
    };
    CHECK(arrives(pinned.all(), 1) == protocol::device_copy);
    CHECK(arrives({block.data(), big}, 2) == protocol::device_copy);
    CHECK(arrives(pageable, 3) == protocol::staged);
    me.dismiss();
}

TEST_CASE("the GPU copies straight out of a peer's allocated memory", "[direct]") {
    receiver me([](const intercom& test) {
        const sender self(test);
        const allocation block = self.ctx.allocate(big);
        write_pattern({block.data(), big}, 1);
        self.send({block.data(), big});
        test.hear();
    });
    const gpu_buffer room(*me.memory, buffer_kind::device, big);
    CHECK(me.receive(room.all()) == protocol::mapped);
    CHECK(room.holds(1));
    CHECK_FALSE(noted(me.ctx, "cannot pin"));
    me.dismiss();
}

TEST_CASE("a process that does not use CUDA receives device memory without starting to",
          "[direct]") {
    receiver me([](const intercom& test) {
        const auto memory = on_real_gpu() ? nullptr : chosen_memory();
        const context ctx(forced());
        const allocation block = ctx.allocate(big);
        finish(start_receive(connect_to(ctx, test.hear()), 1, {block.data(), big}));
        demand(is_pattern({block.data(), big}, 1), "the bytes differ");
        demand(!(memory ? driver_of(*memory) : *detail::cuda_device()).in_use(), "CUDA is in use");
        test.hear();
    });
    const gpu_buffer data(*me.memory, buffer_kind::device, big, 1);
    const registration kept = data.register_with(me.ctx);
    CHECK(finish(start_send(me.peer, 1, data.all())).path.protocol == protocol::staged);
    me.dismiss();
}

TEST_CASE("memory that was registered and freed comes back while the peer's GPU is busy",
          "[direct][held]") {
    receiver me([](const intercom& test) {
        const sender self(test);
        send_from_huge_allocations(self, true);
        test.hear();
    });
    const gpu_buffer room(*me.memory, buffer_kind::pinned, big);  // Which needs no turn.
    const auto stream = me.memory->make_stream();
    stream->hold();
    for (std::uint64_t round = 0; round < 20; ++round) {
        CHECK(me.receive(room.all()) == protocol::device_copy);
        CHECK(room.holds(round));
    }
    me.dismiss();
}

TEST_CASE("a registration is gone only when its peer has unmapped it", "[simulated_direct]") {
    receiver me([](const intercom& test) {
        const sender self(test);
        const gpu_buffer data(*self.memory, buffer_kind::device, big, 1);
        registration kept = data.register_with(self.ctx);
        request first = start_send(self.peer, 1, data.all());
        request unmatched = start_send(self.peer, 2, data.all());
        test.hear();
        kept = {};
        test.say("released");
        finish(first);
        finish(unmatched);
        test.hear();
    });
    simulated_device& gpu = *me.memory->simulation();
    const gpu_buffer room(*me.memory, buffer_kind::device, big);
    gpu.pause_copies(true);
    request received = start_receive(me.peer, 1, room.all());
    eventually([&] { return gpu.count().open_imports == 1 && me.peer.try_peek(2).has_value(); });
    me.other.say("release");
    CHECK_FALSE(received.wait_for(100ms));
    CHECK_FALSE(me.other.has_news());
    gpu.pause_copies(false);
    me.other.hear();
    CHECK(gpu.count().open_imports == 0);
    CHECK(finish(received).path.protocol == protocol::device_copy);
    CHECK(room.holds(1));

    room.write(0);
    CHECK(finish(start_receive(me.peer, 2, room.all())).path.protocol == protocol::staged);
    CHECK(room.holds(1));
    me.dismiss();
}

TEST_CASE("a registration waits for a stopped peer until the peer timeout has ended it",
          "[simulated_direct]") {
    receiver me(
        [](const intercom& test) {
            const sender self(test);
            const gpu_buffer room(*self.memory, buffer_kind::device, big);
            finish(start_receive(self.peer, 1, room.all()));
            test.hear();
        },
        {.peer_timeout = 4s});
    const gpu_buffer data(*me.memory, buffer_kind::device, big, 1);
    registration kept = data.register_with(me.ctx);
    CHECK(finish(start_send(me.peer, 1, data.all())).path.protocol == protocol::device_copy);
    me.other.stop();
    kept = {};
    CHECK(me.ctx.statistics().open_endpoints == 0);
    me.other.resume();
    me.dismiss();
}

TEST_CASE("memory that was sent and freed is free, and its address carries new bytes", "[direct]") {
    receiver me([](const intercom& test) {
        const sender self(test);
        send_from_huge_allocations(self, false);
        test.hear();
        send_from_huge_allocations(self, true);
        test.hear();
    });
    receive_from_huge_allocations(me, protocol::staged);
    me.imported(0, 0);
    me.other.say("go on");
    receive_from_huge_allocations(me, protocol::device_copy);
    me.imported(20, 0);
    me.dismiss();
}

TEST_CASE("ipc_cache_bytes keeps the most recent allocations mapped", "[direct]") {
    receiver me([](const intercom& test) {
        const sender self(test, {.ipc_cache_bytes = 2 * big});
        std::vector<gpu_buffer> buffers;
        for (std::uint64_t seed = 0; seed < 3; ++seed) {
            buffers.emplace_back(*self.memory, buffer_kind::device, big, seed);
        }
        for (const std::size_t index : {0, 1, 0, 2, 0}) {
            self.send(buffers[index].all());
        }
        test.hear();
    });
    const gpu_buffer room(*me.memory, buffer_kind::device, big);
    for (const std::uint64_t seed : {0, 1, 0, 2, 0}) {
        CHECK(me.receive(room.all()) == protocol::device_copy);
        CHECK(room.holds(seed));
    }
    me.imported(3, 2);
    me.dismiss();
}

TEST_CASE("large device messages that cannot be mapped stay on the GPU", "[direct]") {
    static constexpr std::size_t size = 65 * mib + 1;
    static constexpr std::array kinds{buffer_kind::device, buffer_kind::pooled, buffer_kind::vmm};
    receiver me([](const intercom& test) {
        const sender self(test);
        for (const buffer_kind kind : kinds) {
            self.send(gpu_buffer(*self.memory, kind, size, static_cast<std::uint64_t>(kind)).all());
        }
        test.hear();
    });
    const gpu_buffer room(*me.memory, buffer_kind::device, size);
    for (const buffer_kind kind : kinds) {
        CHECK(me.receive(room.all()) == protocol::staged);
        CHECK(room.holds(static_cast<std::uint64_t>(kind)));
    }
    me.imported(3, 3);  // The relays.
    const simulated_device* gpu = me.memory->simulation();
    CHECK((gpu == nullptr || gpu->count().open_host_pins == 0));
    me.dismiss();
}

TEST_CASE("chunks that cannot be mapped share a relay", "[direct]") {
    static constexpr std::size_t chunk = mib + 3;
    static constexpr std::size_t count = 24;
    receiver me([](const intercom& test) {
        const sender self(test);
        const gpu_buffer data(*self.memory, buffer_kind::pooled, count * chunk, 1);
        std::vector<request> sent(count);
        for (std::size_t at = 0; at < count; ++at) {
            sent[at] = start_send(self.peer, 1, data.all().subspan(at * chunk, chunk));
        }
        finish(start_send(self.peer, 2, {}));
        std::ranges::for_each(sent, [](request& each) { finish(each); });
        test.hear();
    });
    const gpu_buffer room(*me.memory, buffer_kind::device, count * chunk);
    finish(start_receive(me.peer, 2, {}));
    me.other.stop();  // So that they are all on the way together.
    std::vector<request> received(count);
    for (std::size_t at = 0; at < count; ++at) {
        received[at] = start_receive(me.peer, 1, room.all().subspan(at * chunk, chunk));
    }
    me.other.resume();
    std::ranges::for_each(received, [](request& each) { finish(each); });
    CHECK(room.holds(1));
    me.imported(1, 1);
    me.dismiss();
}

TEST_CASE("a peer maps each segment of a registered VMM range, even under a waiting kernel",
          "[direct][held]") {
    receiver me([](const intercom& test) {
        const sender self(test);
        const gpu_buffer data(*self.memory, buffer_kind::vmm, big, 1);
        registration kept = data.register_with(self.ctx);
        const auto stream = self.memory->make_stream();
        test.say("ready");
        stream->hold();
        self.send(data.all());
        self.send(data.all());
        test.hear();
        kept = {};
        test.say("released");
        test.hear();
    });
    const gpu_buffer pinned(*me.memory, buffer_kind::pinned, big);
    const gpu_buffer room(*me.memory, buffer_kind::device, big);
    const auto stream = me.memory->make_stream();
    me.other.hear();
    stream->hold();
    for (const gpu_buffer* each : {&room, &pinned}) {
        CHECK(me.receive(each->all()) == protocol::device_copy);
        CHECK(each->holds(1));
    }
    me.imported(2, 2);
    me.other.say("release");
    me.other.hear();
    me.imported(2, 0);
    me.dismiss();
}

TEST_CASE("the copy engines take what would wait longer for a turn", "[simulated_direct]") {
    receiver me(send_registered);
    const gpu_buffer room(*me.memory, buffer_kind::device, big);
    std::uint64_t seed = 0;
    for (const auto wait : {0us, 2400us, 0us}) {
        me.memory->simulation()->set_turn_wait(wait);
        me.other.say(++seed);
        CHECK(me.receive(room.all()) == (wait == 0us ? protocol::device_copy : protocol::staged));
        CHECK(room.holds(seed));
    }
    me.dismiss();
}

TEST_CASE("a peer whose memory never maps is soon no longer asked for it", "[simulated_direct]") {
    receiver me(send_registered);
    me.memory->simulation()->fail(simulated_device::call::import_ipc, simulated_device::always);
    const gpu_buffer room(*me.memory, buffer_kind::device, big);
    for (std::uint64_t seed = 1; seed < 12; ++seed) {
        me.other.say(seed);
        CHECK(me.receive(room.all()) == protocol::staged);
    }
    const std::vector<fallback> all = me.ctx.statistics().fallbacks;
    REQUIRE(all.size() == 1);
    CHECK(all.front().uses == 8);
    me.dismiss();
}

TEST_CASE("relays are allocated once, however many peers there are and come",
          "[simulated_direct]") {
    static constexpr std::size_t size = 16 * mib;
    static constexpr std::size_t peers = 3;
    static constexpr int rounds = 2;
    receiver me([](const intercom& test) {
        const sender self(test);
        const gpu_buffer room(*self.memory, buffer_kind::device, size);
        for (std::string address; (address = test.hear()) != "done";) {
            std::array<endpoint, peers> all;
            std::ranges::generate(all, [&] { return connect_to(self.ctx, address); });
            for (int round = 0; round < rounds; ++round) {
                for (const endpoint& each : all) {
                    finish(start_receive(each, 1, room.all()));
                }
            }
            demand(room.holds(1), "the bytes differ");
        }
    });
    const gpu_buffer data(*me.memory, buffer_kind::pooled, size, 1);
    for (int generation = 0; generation < 2; ++generation) {
        me.other.say(me.door.address());
        std::array<endpoint, peers> all;
        std::ranges::generate(all, [&] { return accept_from(me.door); });
        for (int round = 0; round < rounds; ++round) {
            std::vector<request> sent;
            sent.reserve(peers);
            for (const endpoint& each : all) {
                sent.push_back(start_send(each, 1, data.all()));
            }
            std::ranges::for_each(sent, [](request& each) { finish(each); });
        }
        std::ranges::for_each(all, [](endpoint& each) { each.close(); });
    }
    CHECK(me.memory->simulation()->count().allocations == peers);
    me.dismiss();
}

TEST_CASE("20000 blocks of a registered pool land in another process's, cut differently",
          "[direct]") {
    static constexpr std::size_t block = 256;
    static constexpr std::size_t size = 20000 * block;
    receiver me([](const intercom& test) {
        const sender self(test);
        const gpu_buffer pool(*self.memory, buffer_kind::device, size, 1);
        const registration kept = pool.register_with(self.ctx);
        finish(self.peer.async_send(1, pool.backwards(block), use_request));
        test.hear();
    });
    const gpu_buffer pool(*me.memory, buffer_kind::device, size);
    constexpr std::size_t cut = 400;
    const status got = finish(me.peer.async_receive(1, pool.backwards(cut), use_request));
    CHECK(got.path.protocol == protocol::device_copy);
    const auto turned = [](const bytes& all, std::size_t each) {
        bytes result;
        for (std::size_t end = all.size(); end != 0; end -= each) {
            result.insert(result.end(), all.data() + end - each, all.data() + end);
        }
        return result;
    };
    CHECK(is_pattern(turned(turned(pool.read(), cut), block), 1));
    me.imported(1, 1);
    me.dismiss();
}

TEST_CASE("odd-sized allocations are all known for device memory", "[direct]") {
    static constexpr auto size_of = [](std::size_t index) { return index * index * 37 + 1; };
    receiver me([](const intercom& test) {
        const sender self(test);
        std::vector<gpu_buffer> all;
        for (std::size_t index = 0; index < 100; ++index) {
            all.emplace_back(*self.memory, buffer_kind::device, size_of(index), index);
            const registration kept = all.back().register_with(self.ctx);
            self.send(all.back().all());
        }
        test.hear();
    });
    for (std::size_t index = 0; index < 100; ++index) {
        const gpu_buffer room(
            *me.memory, index % 2 != 0 ? buffer_kind::pinned : buffer_kind::device, size_of(index));
        CHECK(finish(start_receive(me.peer, 1, room.all())).size == size_of(index));
        CHECK(room.holds(index));
    }
    me.dismiss();
}

TEST_CASE("releasing a mapping does not wait for the receiver's kernel", "[direct][held]") {
    receiver me(send_registered);
    const gpu_buffer room(*me.memory, buffer_kind::device, big);
    const auto stream = me.memory->make_stream();
    me.other.say("ready?");  // Making a CUDA context beside a full GPU takes seconds.
    me.other.hear();
    stream->hold_whole_gpu();
    me.other.say(1);
    CHECK(me.receive(room.all()) == protocol::device_copy);
    CHECK(room.holds(1));
    me.other.say("release");
    me.other.hear();
    for (std::uint64_t seed = 2; seed < 5; ++seed) {
        me.other.say(seed);
        CHECK(me.receive(room.all()) == protocol::staged);
        CHECK(room.holds(seed));
    }
    stream->release();
    me.dismiss();
}

TEST_CASE("device memory that cannot be mapped goes through the host", "[simulated_direct]") {
    receiver me(send_registered);
    me.memory->simulation()->fail(simulated_device::call::import_ipc);
    const gpu_buffer room(*me.memory, buffer_kind::device, big);
    me.other.say(1);
    CHECK(me.receive(room.all()) == protocol::staged);
    CHECK(room.holds(1));
    CHECK(noted(me.ctx, "cannot be mapped"));
    me.dismiss();
}
