// Moves one sequence's KV cache from a prefill worker to a decode worker. Its pages lie scattered
// over each worker's pool, in different places, and travel as one message: each side passes a list
// of its own pages, and neither learns the other's.

#include <algorithm>
#include <millrace/millrace.hpp>
#include <vector>

#include "cuda_helpers.hpp"

namespace {

namespace asio = boost::asio;

constexpr std::size_t layers = 16;
constexpr std::size_t pages_per_layer = 64;
constexpr std::size_t page_size = 32 << 10;
constexpr std::size_t pool_size = layers * pages_per_layer * page_size;
constexpr std::uint64_t sequence_id = 4711;

struct worker {
    millrace::context ctx;
    device_memory pool = allocate_on_device(pool_size);

    // Once, for the whole pool: no transfer then has to register or export a page.
    millrace::registration registered = ctx.register_memory({pool.get(), pool_size});

    /// A sequence has the same page numbers in every layer.
    [[nodiscard]] std::vector<asio::mutable_buffer> pages(
        const std::vector<std::size_t>& block_table) const {
        std::vector<asio::mutable_buffer> list;
        for (std::size_t layer = 0; layer < layers; ++layer) {
            for (const std::size_t page : block_table) {
                list.emplace_back(pool.get() + (layer * pages_per_layer + page) * page_size,
                                  page_size);
            }
        }
        return list;
    }
};

int filling(std::size_t index) {
    return static_cast<int>(index % 255) + 1;
}

bool example() {
    const cuda_stream stream = make_stream();
    const worker prefill;  // These would normally be two processes.
    const worker decode;
    const millrace::listener listener = decode.ctx.listen("127.0.0.1:0");
    const millrace::endpoint to_decode = prefill.ctx.connect(listener.address());
    const millrace::endpoint from_prefill = listener.accept();

    const auto source = prefill.pages({3, 17, 4, 60, 41, 22, 9, 35});
    const auto destination = decode.pages({50, 2, 33, 8, 19, 63, 27, 11});

    for (std::size_t index = 0; index < source.size(); ++index) {  // The prefill's kernels.
        check(cudaMemsetAsync(source[index].data(), filling(index), page_size, stream.get()));
    }
    millrace::request sent =
        to_decode.async_send(sequence_id, source, {.stream = stream.get()}, millrace::use_request);
    const millrace::status got = from_prefill.receive(sequence_id, destination);
    sent.wait();  // Only now may the prefill worker reuse the pages.

    std::size_t right = 0;
    std::vector<unsigned char> bytes(page_size);
    for (std::size_t index = 0; index < destination.size(); ++index) {
        check(
            cudaMemcpy(bytes.data(), destination[index].data(), page_size, cudaMemcpyDeviceToHost));
        right += std::ranges::count(bytes, filling(index)) == std::ssize(bytes) ? 1 : 0;
    }
    std::cout << right << " of " << destination.size() << " pages are right, by "
              << to_string(got.path) << '\n';
    return right == destination.size();
}

}  // namespace

int main() {
    return run_on_gpu(example);
}
