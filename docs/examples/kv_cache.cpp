// A decode worker fetches KV caches from a prefill worker, which it starts as a second process.
// Each has one registered pool. A sequence's blocks lie scattered over both, in different places,
// and move in one read.

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <millrace/millrace.hpp>
#include <numeric>
#include <random>
#include <vector>

#include "cuda_helpers.hpp"

namespace {

namespace asio = boost::asio;
using namespace std::chrono_literals;
using block_table = std::vector<std::uint32_t>;

constexpr std::size_t block_size = 32 << 10;
constexpr std::size_t pool_blocks = 8192;
constexpr std::size_t sequence_blocks = 2048;

enum tag : std::uint8_t { pool_region, prompt, table, blocks_free };

struct worker {
    millrace::context ctx;
    device_memory memory = allocate_on_device(pool_blocks * block_size);
    asio::mutable_buffer pool{memory.get(), pool_blocks* block_size};

    // Once, for the whole pool: no transfer then has to register or export a block.
    millrace::registration registered = ctx.register_memory(pool);

    [[nodiscard]] std::byte* block(std::uint32_t index) const {
        return memory.get() + index * block_size;
    }
};

/// Stands for an allocator of blocks.
block_table some_blocks(unsigned seed) {
    block_table all(pool_blocks);
    std::iota(all.begin(), all.end(), 0U);
    std::ranges::shuffle(all, std::mt19937(seed));
    all.resize(sequence_blocks);
    return all;
}

int filling(unsigned sequence, std::size_t position) {
    return static_cast<int>((sequence + position) % 255) + 1;
}

/// Computes one sequence at a time, and keeps it until the decode worker is done with it.
[[noreturn]] void prefill(const char* address) {
    const worker self;
    const cuda_stream stream = make_stream();
    const millrace::endpoint decode = self.ctx.connect(address);
    const millrace::grant granted = decode.expose(self.pool, millrace::permission::read);
    const millrace::remote_region region = granted.region();
    decode.send(pool_region, asio::buffer(&region, sizeof region));
    for (unsigned sequence = 0;;) {
        decode.receive(prompt, asio::buffer(&sequence, sizeof sequence));
        const block_table ours = some_blocks(sequence);
        for (std::size_t at = 0; at < ours.size(); ++at) {  // The model's kernels.
            check(cudaMemsetAsync(self.block(ours[at]), filling(sequence, at), block_size,
                                  stream.get()));
        }
        decode.send(table, ours, {.stream = stream.get()});
        decode.receive(blocks_free, asio::mutable_buffer());
    }
}

/// A prefill worker, as the decode worker knows it.
class prefill_peer {
public:
    explicit prefill_peer(const millrace::listener& door) {
        std::string program = "/proc/self/exe";
        std::string address = door.address();
        const std::array<char*, 3> arguments{program.data(), address.data(), nullptr};
        if (posix_spawn(&process_, arguments[0], nullptr, nullptr, arguments.data(), environ) !=
            0) {
            throw std::runtime_error("cannot start the prefill worker");
        }
        link = door.accept({.timeout = 60s});
        link.receive(pool_region, asio::buffer(&pool, sizeof pool));
    }
    prefill_peer(const prefill_peer&) = delete;
    prefill_peer& operator=(const prefill_peer&) = delete;

    ~prefill_peer() {  // It crashes.
        kill(process_, SIGKILL);
        waitpid(process_, nullptr, 0);
    }

    /// The notification tells it that its blocks are free again.
    [[nodiscard]] millrace::request fetch(unsigned sequence, const worker& into,
                                          const block_table& ours) const {
        block_table theirs(sequence_blocks);
        link.send(prompt, asio::buffer(&sequence, sizeof sequence));
        link.receive(table, theirs);
        return link.async_read(millrace::blocks(pool, block_size, theirs),
                               millrace::blocks(into.pool, block_size, ours),
                               {.timeout = 30s, .notify = blocks_free}, millrace::use_request);
    }

    millrace::endpoint link;
    millrace::remote_region pool;

private:
    pid_t process_ = 0;
};

bool fetch_and_check(const prefill_peer& from, unsigned sequence, const worker& into,
                     const block_table& ours) {
    const millrace::status got = from.fetch(sequence, into, ours).wait();
    std::size_t right = 0;
    std::vector<unsigned char> bytes(block_size);
    for (std::size_t at = 0; at < ours.size(); ++at) {
        check(cudaMemcpy(bytes.data(), into.block(ours[at]), block_size, cudaMemcpyDeviceToHost));
        right += std::ranges::count(bytes, filling(sequence, at)) == std::ssize(bytes) ? 1 : 0;
    }
    std::cout << "sequence " << sequence << ": " << right << " of " << ours.size()
              << " blocks are right, by " << to_string(got.path) << '\n';
    return right == ours.size();
}

bool decode() {
    const worker self;
    const millrace::listener door = self.ctx.listen("127.0.0.1:0");
    const block_table ours = some_blocks(0);
    std::optional<prefill_peer> peer(door);
    bool right = fetch_and_check(*peer, 1, self, ours);

    // The user gives up in mid-transfer. Once the read has completed, nothing more of it lands,
    // so its blocks go straight to the next sequence.
    millrace::request abandoned = peer->fetch(2, self, ours);
    abandoned.wait_for(200us);
    abandoned.abort();
    millrace::error_code ec;
    abandoned.wait(ec);
    std::cout << "sequence 2: " << ec.message() << '\n';
    if (ec) {  // Then it has sent no notification.
        peer->link.send(blocks_free, asio::const_buffer());
    }
    right = fetch_and_check(*peer, 3, self, ours) && right;

    // The prefill worker restarts. It connects again with a new grant, and the old means nothing.
    const millrace::remote_region stale = peer->pool;
    peer.emplace(door);
    peer->link.read(stale, self.pool, ec);
    std::cout << "the old region: " << ec.message() << '\n';
    return fetch_and_check(*peer, 4, self, ours) && ec == millrace::error::access_denied && right;
}

}  // namespace

int main(int argc, char** argv) try {
    if (argc == 2) {
        prefill(argv[1]);
    }
    return run_on_gpu(decode);
} catch (const std::exception& failure) {
    std::cerr << "prefill: " << failure.what() << '\n';
    return 1;
}
