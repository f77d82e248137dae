#include "protocol/hostile_peer.hpp"

#include <list>

#include "protocol/access_queue.hpp"
#include "protocol/grant_table.hpp"
#include "protocol/simulated_node.hpp"

namespace millrace::test {
namespace {

using namespace detail;

/// Delivers a script, and takes whatever is sent. Reads and streams write zeros to where the engine
/// pointed them, so that a sanitizer sees a bad range.
class scripted_link final : public detail::link {
public:
    scripted_link(link_traits traits, std::span<const std::vector<std::byte>> frames)
        : frames_(frames) {
        traits_ = std::move(traits);
    }

    std::byte* reserve(std::size_t size) override {
        sent_ = std::vector<std::byte>(size);
        return sent_.data();
    }
    void commit(std::size_t /*size*/) override {}
    void flush() override {}
    bool arm() override { return true; }
    void disarm(bool /*signalled*/) override {}
    [[nodiscard]] link_descriptors descriptors() const noexcept override { return {}; }
    void shut() noexcept override {}

    bool poll(link_handler& handler) override {
        for (read_job* job : std::exchange(reads_, {})) {
            job->on_read_done(frames_.size() % 5 != 4);
        }
        if (std::exchange(sending_, false)) {
            handler.on_stream_sent();
        }
        if (frames_.empty()) {
            return false;
        }
        const bool more = handler.on_frame(frames_.front());
        frames_ = frames_.subspan(1);
        if (std::exchange(receiving_, false) && more) {
            handler.on_stream_received();
        }
        return true;
    }

    void read(std::span<const read_range> ranges, const std::shared_ptr<shared_block>& block,
              read_job& job) override {
        for (const read_range& range : ranges) {
            block ? std::memcpy(range.to, block->data() + range.from, range.size)
                  : std::memset(range.to, 0, range.size);
        }
        reads_.push_back(&job);
    }

    void write_remote(std::span<const read_range> ranges, bool /*read_back*/,
                      read_job& job) override {
        for (const read_range& range : ranges) {
            sent_.assign(range.to, range.to + range.size);
        }
        reads_.push_back(&job);
    }

    void send_stream(frame_view /*frame*/, segments payload) override {
        for (const segment part : payload) {
            sent_.assign(part.data, part.data + part.size);
        }
        sending_ = true;
    }

    void receive_stream(segments room) override {
        for (const segment part : room) {
            std::fill_n(part.data, part.data != nullptr ? part.size : 0, std::byte{});
        }
        receiving_ = true;
    }

    bool share(const shared_block& /*block*/) override { return true; }

    std::shared_ptr<shared_block> mapped(std::uint64_t id) override {
        error_code ec;
        return id == 1 ? shared_block::create(8 * kib, ec) : nullptr;
    }

private:
    std::span<const std::vector<std::byte>> frames_;
    std::vector<std::byte> sent_;
    std::vector<read_job*> reads_;
    bool sending_ = false;
    bool receiving_ = false;
};

void run(node& at) {
    for (bool busy = true; busy;) {
        at.release();
        busy = !at.slow_jobs.empty();
        while (!at.slow_jobs.empty()) {
            at.run_slow_job();
        }
        busy = at.engine.poll() || at.gpu.has_work() || busy;
    }
    at.release();
}

}  // namespace

reception receive_frames(std::size_t kind, std::span<const std::vector<std::byte>> frames) {
    const engines_held held;
    settings limits;
    limits.cache = false;
    limits.receive_window = 4 * kib;
    limits.receive_budget = 16 * kib;
    dice chance(kind);
    std::list<planned> operations;
    node at(limits, chance);
    const link_traits traits{
        .transport = std::array{transport::shm, transport::tcp, transport::rdma}.at(kind % 3),
        .max_frame = 8 * kib,
        .eager_limit = 1 * kib,
        .reads = kind % 3 != 1,
        .writes = kind % 3 == 2,
        .streams = kind % 3 == 1,
        .maps = kind % 3 == 0,
        .domain = kind % 3 == 2 ? at.nic : nullptr};
    connection& peer = at.engine.open();
    peer.attach(std::make_unique<scripted_link>(traits, frames), at.engine.own_greeting(),
                at.engine.own_greeting(), "there");
    peer.in().admit();
    for (std::uint64_t index = 0; index < 12; ++index) {
        planned& made = operations.emplace_back();
        made.on_completion = [] {};
        made.heap.resize(index % 2 == 0 ? 100 : 20'000);
        const segment whole{made.heap.data(), made.heap.size()};
        error_code ec;
        if (index % 4 >= 2) {
            at.gpu.adopt(whole);
        }
        made.declared = at.cache.declare(whole, nullptr, false, ec);
        buffer_list buffer({&whole, 1}, memory_hint::unknown, &at.gpu, at.cache, ec);
        if (index < 4) {
            at.engine.matching().receive(made,
                                         {{static_cast<std::uint64_t>(peer.id()), index}, &peer},
                                         std::move(buffer), {});
        } else if (index < 8) {
            peer.send(made, 0, -1, index, std::move(buffer), {.synchronous = true});
        } else if (index % 2 == 0) {
            peer.access(made, {index == 8 ? permission::read : permission::write, {1, 0, {}}, 1},
                        std::move(buffer), {});
        } else {
            peer.grants().add(index, std::move(buffer), permission::read_write, {});
        }
    }
    run(at);
    // With whatever the peer has granted by now.
    std::array<std::byte, 3000> late{};
    std::array<planned, 2> accesses;
    const auto declared = [&] {
        error_code ec;
        return at.cache.declare({late.data(), late.size()}, nullptr, false, ec);
    }();
    for (const permission way : {permission::read, permission::write}) {
        planned& made = accesses.at(way == permission::read ? 0 : 1);
        made.on_completion = [] {};
        peer.access(made, {way, {1, 0, {}}, {}}, buffer_list({late.data(), late.size()}), {});
    }
    peer.grants().revoke(*std::next(operations.begin(), 9), 9, never, {});
    run(at);
    reception result{.ending = peer.ending(), .held = peer.in().held()};
    at.engine.begin_shutdown();
    at.engine.abort_all();
    peer.grants().revoke(operations.back(), 11, never, {});
    run(at);
    at.cache.retract(*declared);
    result.all_completed = accesses[0].completions == 1 && accesses[1].completions == 1;
    for (planned& each : operations) {
        result.all_completed = result.all_completed && each.completions == 1;
        at.cache.retract(*std::exchange(each.declared, nullptr));
    }
    return result;
}

}  // namespace millrace::test
