// Stream order, and what a running kernel must not hold up. These hold on every link.

#include "cuda/gpu_buffer.hpp"

using namespace millrace;
using namespace millrace::test;

namespace {

struct gpu_pair {
    /// One message, started after whatever else is pending.
    void pass(const gpu_buffer& from, const gpu_buffer& to, std::uint64_t tag) const {
        request received = start_receive(link.b, tag, to.all());
        finish(start_send(link.a, tag, from.all()));
        finish(received);
    }

    void round_trip() const {
        bytes word(8);
        finish(start_send(link.a, 99, word));
        finish(start_receive(link.b, 99, word));
        finish(start_send(link.b, 99, word));
        finish(start_receive(link.a, 99, word));
    }

    std::unique_ptr<test_memory> memory = chosen_memory();
    connected_pair link;
};

}  // namespace

TEST_CASE("a send carries what a slow kernel on its stream produces", "[stream][held]") {
    const gpu_pair rig;
    for (const buffer_kind kind : all_buffer_kinds) {
        for (const std::size_t size : {small, large}) {
            INFO(to_string(kind) << ' ' << size);
            const gpu_buffer output(*rig.memory, kind, size, 1);
            const gpu_buffer later(*rig.memory, kind, size, 3);
            const gpu_buffer first(*rig.memory, buffer_kind::device, size);
            const gpu_buffer second(*rig.memory, buffer_kind::device, size);
            const auto stream =
                size == small ? rig.memory->default_stream() : rig.memory->make_stream();
            stream->hold(output.data(), pattern(size, 2));

            request sent = start_send(rig.link.a, 7, output.all(), {.stream = stream->handle()});
            request received = start_receive(rig.link.b, 7, first.all());
            // With the same tag, the later message matches second and still completes first.
            rig.pass(later, second, 7);
            CHECK(second.holds(3));
            CHECK_FALSE(sent.test());
            CHECK_FALSE(received.test());

            stream->release();
            finish(sent);
            finish(received);
            CHECK(first.holds(2));
        }
    }
}

TEST_CASE("a receive lands only after the kernel on its stream", "[stream][held]") {
    const gpu_pair rig;
    const std::size_t size = GENERATE(small, large);
    const buffer_kind kind = GENERATE(buffer_kind::device, buffer_kind::pinned);
    const gpu_buffer data(*rig.memory, buffer_kind::device, size, 1);
    const gpu_buffer room(*rig.memory, kind, size);
    const auto stream = rig.memory->make_stream();
    stream->hold(room.data(), pattern(size, 2));

    request received = start_receive(rig.link.b, 7, room.all(), {.stream = stream->handle()});
    request sent = start_send(rig.link.a, 7, data.all());
    rig.round_trip();
    CHECK_FALSE(received.test());
    CHECK(is_blank(room.read()));

    stream->release();
    finish(received);
    finish(sent);
    CHECK(room.holds(1));
}

TEST_CASE("a kernel that fills the GPU may wait for the reply to a later send", "[stream][held]") {
    const gpu_pair rig;
    const std::size_t size = GENERATE(std::size_t{8}, 64 * kib, 8 * mib);
    const gpu_buffer result(*rig.memory, buffer_kind::device, size, 1);
    const gpu_buffer question(*rig.memory, buffer_kind::device, size, 2);
    const gpu_buffer heard(*rig.memory, buffer_kind::device, size);
    const gpu_buffer reply(*rig.memory, buffer_kind::device, size);
    const auto stream = rig.memory->make_stream();
    stream->hold_whole_gpu();
    request sent = start_send(rig.link.a, 1, result.all(), {.stream = stream->handle()});

    // Another connection comes and goes, and its pinned buffers with it.
    {
        const connected_pair other;
        request received = start_receive(other.b, 5, heard.all());
        finish(start_send(other.a, 5, result.all()));
        finish(received);
    }
    rig.pass(question, heard, 2);
    const std::size_t block = std::max<std::size_t>(size / 512, 1);
    request answered = rig.link.a.async_receive(3, reply.backwards(block), use_request);
    finish(rig.link.b.async_send(3, heard.backwards(block), use_request));
    finish(answered);
    CHECK(reply.holds(2));

    stream->release();
    finish(start_receive(rig.link.b, 1, heard.all()));
    finish(sent);
    CHECK(heard.holds(1));
}

TEST_CASE("an operation that waits for its stream can be withdrawn", "[stream][held]") {
    const gpu_pair rig;
    const gpu_buffer buffer(*rig.memory, buffer_kind::device, large, 1);
    const auto stream = rig.memory->make_stream();
    stream->hold();
    const transfer_options how{.stream = stream->handle()};
    request sent = start_send(rig.link.a, 1, buffer.all(), how);
    request received = start_receive(rig.link.a, 1, buffer.all(), how);
    sent.cancel();
    received.cancel();
    CHECK(outcome(sent) == aborted);
    CHECK(outcome(received) == aborted);

    request matched = start_receive(rig.link.b, 2, buffer.all(), how);
    request unready = start_send(rig.link.a, 2, buffer.all(), how);
    rig.round_trip();
    rig.link.a.abort();
    CHECK(outcome(unready) == aborted);
    CHECK(outcome(matched) == error::peer_lost);
}

TEST_CASE("the end of a kernel moves its message while nobody calls the library",
          "[stream][held]") {
    const gpu_pair rig;
    const gpu_buffer output(*rig.memory, buffer_kind::device, large);
    const gpu_buffer room(*rig.memory, buffer_kind::device, large);
    const auto stream = rig.memory->make_stream();
    stream->hold(output.data(), pattern(large, 1));
    request sent = start_send(rig.link.a, 1, output.all(), {.stream = stream->handle()});
    request received = start_receive(rig.link.b, 1, room.all());
    CHECK_FALSE(received.wait_for(20ms));  // Long enough for every thread to fall asleep.
    stream->release();
    eventually([&] { return received.done(); });  // This drives nothing.
    CHECK(room.holds(1));
    finish(sent);
    finish(received);
}

TEST_CASE("a stream of small device messages arrives in order", "[stream]") {
    const gpu_pair rig;
    constexpr std::size_t count = 1000;
    const gpu_buffer data(*rig.memory, buffer_kind::device, count * 8, 1);
    const gpu_buffer room(*rig.memory, buffer_kind::device, count * 8);
    std::vector<request> pending;
    // Backwards, so that no batch is one range.
    for (const asio::mutable_buffer& slot : room.backwards(8)) {
        pending.push_back(rig.link.b.async_receive(1, slot, use_request));
    }
    for (const asio::mutable_buffer& slot : data.backwards(8)) {
        pending.push_back(rig.link.a.async_send(1, slot, use_request));
    }
    for (request& each : pending) {
        finish(each);
    }
    CHECK(room.holds(1));
}

TEST_CASE("the application's host memory is never pinned behind its back", "[stream]") {
    const gpu_pair rig;
    const gpu_buffer device(*rig.memory, buffer_kind::device, 8 * mib, 1);
    const gpu_buffer host(*rig.memory, buffer_kind::pageable, 8 * mib);
    const registration kept = host.register_with(rig.link.right);
    rig.pass(device, host, 1);
    rig.pass(host, device, 2);
    CHECK(device.holds(1));
    CHECK(driver_of(*rig.memory).classify(host.data()).kind == detail::memory_kind::pageable);
}

TEST_CASE("a list is classified once for each allocation, and ordered after plain copies",
          "[simulated]") {
    const gpu_pair rig;
    simulated_device& gpu = *rig.memory->simulation();
    const gpu_buffer data(*rig.memory, buffer_kind::device, std::size_t{20000} * 64, 1);
    const std::size_t before = gpu.count().classifications;
    request sent = rig.link.a.async_send(1, data.backwards(64), use_request);
    CHECK(gpu.count().classifications - before == 1);
    CHECK(gpu.memops_synchronised(data.data()));
}

TEST_CASE("a send follows a plain copy that has returned and not ended", "[simulated]") {
    const gpu_pair rig;
    simulated_device& gpu = *rig.memory->simulation();
    const buffer_kind kind = GENERATE(buffer_kind::device, buffer_kind::pooled, buffer_kind::vmm);
    const std::size_t size = GENERATE(small, large);
    const bool listed = GENERATE(false, true);
    const gpu_buffer data(*rig.memory, kind, size, 1);
    gpu.plain_copy(data.data(), pattern(size, 2));
    bytes head(listed ? 8 : 0);
    const std::array list{asio::buffer(head), asio::buffer(data.data(), size)};
    request sent = listed ? rig.link.a.async_send(1, list, use_request)
                          : start_send(rig.link.a, 1, data.all());
    CHECK((kind == buffer_kind::device || !sent.wait_for(20ms)));
    gpu.finish_plain_copies();
    if (size == small) {
        CHECK(finish(sent).path.protocol == protocol::eager);  // So it needs no receive.
    }
    bytes room(head.size() + size);
    finish(start_receive(rig.link.b, 1, room));
    CHECK(is_pattern(std::span(room).last(size), 2));
}

TEST_CASE("a receive is not overwritten by an earlier plain copy", "[simulated]") {
    const gpu_pair rig;
    simulated_device& gpu = *rig.memory->simulation();
    const bytes data = pattern(GENERATE(small, large), 1);
    const bool expected = GENERATE(false, true);
    const gpu_buffer room(*rig.memory, buffer_kind::pooled, data.size());
    gpu.plain_copy(room.data(), pattern(data.size(), 2));
    request received = expected ? start_receive(rig.link.b, 1, room.all()) : request{};
    request sent = start_send(rig.link.a, 1, data);
    rig.round_trip();
    if (!expected) {
        received = start_receive(rig.link.b, 1, room.all());
    }
    CHECK_FALSE(received.wait_for(20ms));
    gpu.finish_plain_copies();
    finish(received);
    finish(sent);
    CHECK(room.holds(1));
}

TEST_CASE("a copy that fails is reported and is no success for the peer", "[simulated]") {
    const gpu_pair rig;
    const gpu_buffer data(*rig.memory, buffer_kind::device, large, 1);
    bytes room(large);
    rig.memory->simulation()->fail(simulated_device::call::copy, simulated_device::always);
    CHECK(outcome(start_send(rig.link.a, 1, data.all().first(small))) == error::device_failure);
    rig.round_trip();
    request received = start_receive(rig.link.b, 2, room);
    CHECK(outcome(start_send(rig.link.a, 2, data.all())) == error::device_failure);
    CHECK(outcome(received) == error::peer_lost);
}

TEST_CASE("device messages arrive where the GPU cannot pin our buffers", "[simulated]") {
    const gpu_pair rig;
    rig.memory->simulation()->fail(simulated_device::call::pin_host, simulated_device::always);
    const gpu_buffer data(*rig.memory, buffer_kind::managed, large, 1);
    const gpu_buffer room(*rig.memory, buffer_kind::device, large);
    rig.pass(data, room, 1);
    CHECK(room.holds(1));
    CHECK(noted(rig.link.left, "cannot pin"));
}

TEST_CASE("a write and a read follow their stream", "[stream][held]") {
    const auto memory = chosen_memory();
    const connected_pair link;
    const gpu_buffer pool(*memory, buffer_kind::device, large);
    const gpu_buffer ours(*memory, buffer_kind::device, large);
    const auto all = asio::buffer(ours.data(), large);
    const grant granted = link.a.expose(asio::buffer(pool.data(), large), permission::read_write);
    const auto stream = memory->make_stream();
    const transfer_options behind{.stream = stream->handle()};

    stream->hold(ours.data(), pattern(large, 1));
    request written = link.b.async_write(granted.region(), all, behind, use_request);
    request cancelled = link.b.async_write(granted.region(), all, behind, use_request);
    cancelled.cancel();
    CHECK(outcome(cancelled) == aborted);
    CHECK_FALSE(written.wait_for(20ms));
    stream->release();
    finish(written);
    CHECK(pool.holds(1));

    stream->hold(ours.data(), pattern(large, 2));
    request read = link.b.async_read(granted.region(), all, behind, use_request);
    CHECK_FALSE(read.wait_for(20ms));
    stream->release();
    finish(read);
    CHECK(ours.holds(1));
}

TEST_CASE("the end of a connection is not reported while a GPU still writes to a grant",
          "[simulated]") {
    const auto memory = chosen_memory();
    simulated_device& gpu = *memory->simulation();
    const connected_pair link;
    const gpu_buffer pool(*memory, buffer_kind::device, small);
    const grant granted = link.a.expose(asio::buffer(pool.data(), small), permission::write);
    const bytes data = pattern(small, 1);
    request any = start_receive(link.a, 1, {});
    gpu.pause_copies(true);
    request written = link.b.async_write(granted.region(), data, use_request);
    finish(start_send(link.b, 2, {}));
    finish(start_receive(link.a, 2, {}));  // So the write has arrived too.
    link.b.abort();
    CHECK(outcome(written) == aborted);
    CHECK_FALSE(any.wait_for(50ms));
    gpu.pause_copies(false);
    CHECK(outcome(any) == error::peer_lost);
    CHECK(pool.holds(1));
}
