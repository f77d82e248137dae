// Two stages of a GPU pipeline, each with two buffers, so that one batch travels while the next is
// computed. Neither stage synchronises its stream between batches: `.stream` orders each transfer
// after the work that is already queued.

#include <algorithm>
#include <array>
#include <future>
#include <millrace/millrace.hpp>
#include <vector>

#include "cuda_helpers.hpp"

namespace {

namespace asio = boost::asio;

constexpr int batches = 16;
constexpr std::size_t batch_size = 8 << 20;

struct slot {
    device_memory memory = allocate_on_device(batch_size);
    millrace::request transfer;  // After the memory, so that it ends first.

    [[nodiscard]] asio::mutable_buffer buffer() const { return {memory.get(), batch_size}; }
};

void produce(const millrace::endpoint& next) {
    const cuda_stream stream = make_stream();
    std::array<slot, 2> slots;
    for (int batch = 0; batch < batches; ++batch) {
        slot& own = slots.at(batch % 2);
        own.transfer.wait();  // Later kernels do not wait for a transfer, so the host must.
        check(cudaMemsetAsync(own.memory.get(), batch + 1, batch_size, stream.get()));  // A kernel.
        own.transfer =
            next.async_send(batch, own.buffer(), {.stream = stream.get()}, millrace::use_request);
    }
    for (slot& each : slots) {
        each.transfer.wait();
    }
}

/// Leaves the batches one after another in `results`.
void consume(const millrace::endpoint& previous, std::byte* results) {
    const cuda_stream stream = make_stream();
    std::array<slot, 2> slots;
    // The receive writes nothing until the kernel that still reads this buffer has finished.
    const auto expect = [&](int batch) {
        slot& own = slots.at(batch % 2);
        own.transfer = previous.async_receive(batch, own.buffer(), {.stream = stream.get()},
                                              millrace::use_request);
    };
    expect(0);
    expect(1);
    for (int batch = 0; batch < batches; ++batch) {
        slot& own = slots.at(batch % 2);
        own.transfer.wait();  // From here on, any kernel sees the bytes.
        check(cudaMemcpyAsync(results + batch * batch_size, own.memory.get(), batch_size,
                              cudaMemcpyDeviceToDevice, stream.get()));  // A kernel.
        if (batch + 2 < batches) {
            expect(batch + 2);
        }
    }
    check(cudaStreamSynchronize(stream.get()));
}

bool example() {
    const device_memory results = allocate_on_device(batches * batch_size);
    const millrace::context ctx;
    const millrace::listener listener = ctx.listen("127.0.0.1:0");

    // Each stage would normally be a process, with a GPU of its own.
    auto producer =
        std::async(std::launch::async, [&] { produce(ctx.connect(listener.address())); });
    consume(listener.accept({.timeout = std::chrono::seconds(60)}), results.get());
    producer.get();

    int right = 0;
    std::vector<unsigned char> bytes(batch_size);
    for (int batch = 0; batch < batches; ++batch) {
        check(cudaMemcpy(bytes.data(), results.get() + batch * batch_size, batch_size,
                         cudaMemcpyDeviceToHost));
        right += std::ranges::count(bytes, batch + 1) == std::ssize(bytes) ? 1 : 0;
    }
    std::cout << right << " of " << batches << " batches are right\n";
    return right == batches;
}

}  // namespace

int main() {
    return run_on_gpu(example);
}
