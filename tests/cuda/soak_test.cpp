// What a training job does to a GPU, for a while: kernels always running, graphs being captured,
// endpoints and registrations coming and going. TEST_SCALE makes it longer.

#include <cuda_runtime_api.h>

#include <atomic>
#include <iostream>
#include <list>
#include <thread>

#include "cuda/gpu_buffer.hpp"
#include "rig/process.hpp"

using namespace millrace;
using namespace millrace::test;

namespace {

/// Either side of each size at which a path changes.
constexpr std::array sizes{std::size_t{1}, std::size_t{65}, 16 * kib,     16 * kib + 1,
                           32 * kib + 1,   64 * kib,        64 * kib + 1, 512 * kib + 1,
                           mib + 1,        5 * mib - 1,     5 * mib,      16 * mib - 1,
                           16 * mib,       32 * mib + 1};
constexpr std::size_t largest_managed = 64 * kib + 1;

/// Every allocator, and then `cudaMalloc` again, registered.
constexpr std::size_t origins = all_buffer_kinds.size() + 1;
constexpr std::size_t registered = origins - 1;

/// Every pass repeats the same epochs, so only the first may take memory.
constexpr std::size_t epochs_in_a_pass = 3;

/// Runs the test's own CUDA calls so that they spoil no capture. millrace gets no such help.
template <class Work>
void relaxed(Work work) {
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    cudaThreadExchangeStreamCaptureMode(&mode);
    work();
    cudaThreadExchangeStreamCaptureMode(&mode);
}

/// Captures without a pause, in each mode and from both kinds of stream.
class capturer {
public:
    explicit capturer(test_memory& memory) : target_(memory.allocate(buffer_kind::device, 1)) {
        cudaStreamCreateWithFlags(&streams_.front(), cudaStreamDefault);
        cudaStreamCreateWithFlags(&streams_.back(), cudaStreamNonBlocking);
        thread_ = std::jthread([this](const std::stop_token& over) {
            while (!over.stop_requested()) {
                capture();
            }
        });
    }

    std::atomic<std::size_t> made{0};
    std::atomic<std::size_t> broken{0};

private:
    void capture() {
        constexpr std::array modes{cudaStreamCaptureModeGlobal, cudaStreamCaptureModeThreadLocal,
                                   cudaStreamCaptureModeRelaxed};
        cudaStream_t stream = streams_.at(made % streams_.size());
        cudaGraph_t graph = nullptr;
        cudaStreamBeginCapture(stream, modes.at(made % modes.size()));
        cudaMemsetAsync(target_.get(), 0, 1, stream);
        std::this_thread::sleep_for(1ms);
        if (cudaStreamEndCapture(stream, &graph) == cudaSuccess) {
            cudaGraphDestroy(graph);
        } else {
            ++broken;
        }
        ++made;
    }

    std::shared_ptr<std::byte> target_;
    std::array<cudaStream_t, 2> streams_{};
    std::jthread thread_;
};

/// One buffer from each origin.
class buffer_set {
public:
    explicit buffer_set(test_memory& memory) {
        for (std::size_t origin = 0; origin < origins; ++origin) {
            const buffer_kind kind =
                origin == registered ? buffer_kind::device : all_buffer_kinds.at(origin);
            all_.at(origin) = memory.allocate(
                kind, kind == buffer_kind::managed ? largest_managed : sizes.back());
        }
    }

    [[nodiscard]] std::span<std::byte> at(std::size_t origin, std::size_t size) const {
        origin %= origins;
        const bool too_large = origin != registered && size > largest_managed &&
                               all_buffer_kinds.at(origin) == buffer_kind::managed;
        return {all_.at(too_large ? registered : origin).get(), size};
    }

private:
    std::array<std::shared_ptr<std::byte>, origins> all_;
};

class soaked_rank {
public:
    explicit soaked_rank(const intercom& test)
        : test_(test), rank_(test.hear_number()), ranks_(test.hear_number()) {
        for (std::size_t peer = 1; peer < ranks_; ++peer) {
            in_.emplace_back(*memory_);
        }
    }

    void run() {
        const capturer graphs(*memory_);
        if (rank_ % 2 != 0) {
            renew_kernel();  // So that its GPU is busy at first use too.
        }
        for (std::size_t epoch = 0; test_.hear() == "go"; ++epoch) {
            run_epoch(epoch);
            test_.say("closed");
            test_.hear();
            std::size_t free = 0;
            std::size_t total = 0;
            relaxed([&] { demand(cudaMemGetInfo(&free, &total) == cudaSuccess, "CUDA failed"); });
            test_.say(free);
        }
        streams_[0]->release();
        demand(graphs.made != 0 && graphs.broken == 0, "a graph capture was broken");
    }

private:
    /// Starts another kernel before the last one may end.
    void renew_kernel() {
        std::swap(streams_[0], streams_[1]);
        relaxed([&] { streams_[0]->hold(); });
        streams_[1]->release();
    }

    std::vector<endpoint> connect(const context& ctx) const {
        const listener door = ctx.listen(":0");
        test_.say(door.address());
        std::vector<endpoint> peers;
        for (std::size_t lower = 0; lower < rank_; ++lower) {
            peers.push_back(connect_to(ctx, test_.hear()));
        }
        while (peers.size() + 1 < ranks_) {
            peers.push_back(accept_from(door));
        }
        return peers;
    }

    void run_epoch(std::size_t epoch) {
        const context ctx(forced());
        renew_kernel();
        std::vector<endpoint> peers = connect(ctx);
        const auto pool = out_.at(registered, sizes.back());
        registration kept = ctx.register_memory({pool.data(), pool.size()});
        // Two, three and four ranks together take each size from every origin.
        const std::size_t turn = (ranks_ - 2) * epochs_in_a_pass + epoch % epochs_in_a_pass;
        for (std::size_t index = 0; index < sizes.size(); ++index) {
            exchange(peers, sizes.at(index), index + turn, index + 3 * turn + rank_,
                     (epoch * sizes.size() + index) * ranks_);
        }
        kept = {};
        std::ranges::for_each(peers, [](endpoint& each) { each.close(); });
    }

    /// A message's tag is its seed.
    void exchange(const std::vector<endpoint>& peers, std::size_t size, std::size_t from,
                  std::size_t to, std::uint64_t first_seed) {
        const std::span<std::byte> data = out_.at(from, size);
        const std::span<std::byte> seen(scratch_.get(), size);
        write_pattern(seen, first_seed + rank_);
        relaxed([&] { memory_->write(data.data(), seen); });
        std::vector<request> received;
        std::vector<request> sent;
        for (std::size_t at = 0; at < peers.size(); ++at) {
            const transfer_options how =
                at == 1 ? transfer_options{.stream = nullptr} : transfer_options{};
            received.push_back(start_receive(peers[at], any_tag, in_[at].at(to, size), how));
            sent.push_back(start_send(peers[at], first_seed + rank_, data));
        }
        for (std::size_t at = 0; at < peers.size(); ++at) {
            const status got = finish(received[at]);
            finish(sent[at]);
            relaxed([&] { memory_->read(in_[at].at(to, size).data(), seen); });
            demand(got.size == size && got.tag - first_seed < ranks_ && is_pattern(seen, got.tag),
                   std::to_string(size) + " bytes by " + to_string(got.path) + " are wrong");
        }
    }

    const intercom& test_;
    std::size_t rank_;
    std::size_t ranks_;
    std::unique_ptr<test_memory> memory_ = chosen_memory();
    std::shared_ptr<std::byte> scratch_ = memory_->allocate(buffer_kind::pinned, sizes.back());
    buffer_set out_{*memory_};
    std::vector<buffer_set> in_;
    std::array<std::unique_ptr<test_stream>, 2> streams_{memory_->make_stream(),
                                                         memory_->make_stream()};
};

/// Takes the ranks through an epoch, and returns the GPU's free memory once all have closed.
std::size_t lead_epoch(const std::list<peer_process>& ranks) {
    for (const peer_process& each : ranks) {
        each.say("go");
    }
    std::vector<std::string> addresses;
    for (const peer_process& each : ranks) {
        const std::string own = each.hear();
        for (const std::string& lower : addresses) {
            each.say(lower);
        }
        addresses.push_back(own);
    }
    for (const peer_process& each : ranks) {
        each.hear();
    }
    std::size_t free = 0;
    for (const peer_process& each : ranks) {
        each.say("measure");
        free = each.hear_number();
    }
    std::cout << ranks.size() << " ranks leave " << free / mib << " MiB free\n" << std::flush;
    return free;
}

}  // namespace

TEST_CASE("a busy GPU gets every byte right, keeps its captures, and loses no memory") {
    if (int gpus = 0; cudaGetDeviceCount(&gpus) != cudaSuccess || gpus == 0) {
        skip_program("there is no GPU");
    }
    const std::size_t count = GENERATE(2, 3, 4);
    std::list<peer_process> ranks;
    for (std::size_t rank = 0; rank < count; ++rank) {
        ranks.emplace_back([](const intercom& test) { soaked_rank(test).run(); });
        ranks.back().say(rank);
        ranks.back().say(count);
    }
    const auto pass = [&] {
        std::size_t free = 0;
        for (std::size_t epoch = 0; epoch < epochs_in_a_pass; ++epoch) {
            free = lead_epoch(ranks);
        }
        return free;
    };
    const std::size_t level = pass();
    for (std::size_t left = scaled(1); left != 0; --left) {
        CAPTURE(count);
        CHECK(pass() + 8 * mib >= level);  // The driver's own tables grow by 2 MiB at a time.
    }
    for (peer_process& each : ranks) {
        each.say("done");
        each.join();
    }
}
