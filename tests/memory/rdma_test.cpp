// The cache under real transfers, through the public interface, on an RDMA device.

#include <malloc.h>

#include <cstring>
#include <list>
#include <millrace/context.hpp>

#include "cache_rig.hpp"
#include "host/proc_file.hpp"
#include "page_changes.hpp"

namespace millrace::test {
namespace {

using namespace std::chrono_literals;

const transfer_options patiently{.timeout = 120s};

boost::asio::mutable_buffer buffer_of(segment range) {
    return {range.data, range.size};
}

bool filled_with(segment range, int value) {
    return *range.data == static_cast<std::byte>(value) &&
           std::memcmp(range.data, range.data + 1, range.size - 1) == 0;
}

bool names_the_limit(const error_code& ec) {
    return ec.message().find("RLIMIT_MEMLOCK") != std::string::npos;
}

enum class peer : std::uint8_t { stranger, trusted };

options small_eager_limit(peer who) {
    options given;
    if (who == peer::trusted) {
        given.key = "a key that both sides have";
    }
    given.eager_limit = kib;
    return given;
}

/// The context under test, and a peer whose memory never changes.
class connection final : public transfer_probe {
public:
    explicit connection(detail::access role, std::size_t largest = 2 * probe_size,
                        peer who = peer::stranger)
        : subject(small_eager_limit(who)),
          peer_(small_eager_limit(who)),
          role_(role),
          fixed_(peer_.allocate(largest)) {}

    error_code connect() {
        error_code ec;
        const listener door = peer_.listen("rdma://:0", ec);
        if (!ec) {
            auto accepted = door.async_accept(use_request);
            near_ = subject.connect(door.address(), ec);
            far_ = ec ? endpoint{} : accepted.wait();
        }
        return ec;
    }

    outcome transfer(segment buffer) override {
        value_ = (value_ % 255) + 1;
        std::memset(role_ == source ? buffer.data : fixed_.data(), value_, buffer.size);
        return carry(buffer, value_);
    }

    /// Transfers a buffer as it is, and says whether `value` is what arrived.
    outcome carry(segment buffer, int value) {
        const segment fixed{fixed_.data(), buffer.size};
        const bool sending = role_ == source;
        const segment to = sending ? fixed : buffer;
        request receive =
            (sending ? far_ : near_).async_receive(1, buffer_of(to), patiently, use_request);
        request send =
            (sending ? near_ : far_)
                .async_send(1, buffer_of(sending ? buffer : fixed), patiently, use_request);
        const status received = receive.wait();
        const status sent = send.wait();
        return {filled_with(to, value), (sending ? sent : received).path.tier};
    }

    void invalidate(segment range) override { subject.invalidate(buffer_of(range)); }

    std::shared_ptr<const void> vouch_for(segment range) override {
        return std::make_shared<registration>(subject.register_memory(buffer_of(range)));
    }

    /// Sends `buffer` to the peer, and calls `done` on a thread of the system executor.
    template <class Handler>
    void send_then(segment buffer, Handler done) {
        near_.async_send(1, buffer_of(buffer), std::move(done));
        far_.receive(1, fixed_.buffer(), patiently);
    }

    context subject;

private:
    context peer_;
    detail::access role_;
    allocation fixed_;
    endpoint near_;
    endpoint far_;
    int value_ = 0;
};

void connect(connection& both) {
    const error_code ec = both.connect();
    INFO(ec.message());
    REQUIRE(!ec);
}

TEST_CASE(
    "the next transfer is right after raw calls change part of a buffer, but not in the control",
    "[rdma]") {
    connection both(GENERATE(source, sink));
    connect(both);
    check_every_change(both, variants::hardest);
    check_control_goes_stale(both, variants::hardest);
}

TEST_CASE("the next transfer is right after every way of changing pages", "[.changes]") {
    connection both(GENERATE(source, sink));
    connect(both);
    check_every_change(both);
}

TEST_CASE("a NIC delivers stale bytes when the pages under a registration change", "[.changes]") {
    connection both(GENERATE(source, sink));
    connect(both);
    check_control_goes_stale(both);
}

TEST_CASE("memory that was sent before it was ever written is sent with what is written later",
          "[rdma]") {
    connection both(source);
    connect(both);
    const mapped_memory memory(probe_size);
    CHECK(both.carry(memory.all(), 0).right);
    CHECK(both.transfer(memory.all()).right);
    CHECK(both.subject.statistics().misses == 1);
}

TEST_CASE("a buffer transferred a thousand times, whole or in chunks, is registered once",
          "[rdma]") {
    connection both(source, probe_size, peer::trusted);
    connect(both);
    const mapped_memory memory(32 * kib);
    for (std::size_t i = 0; i < 1100; ++i) {
        const auto done = both.transfer(i < 1000 ? memory.all() : memory.part(i, 20 * kib));
        REQUIRE(done.right);
        REQUIRE(done.tier == tier::cached);
    }
    const statistics counts = both.subject.statistics();
    CHECK(counts.misses == 1);
    CHECK(counts.hits == 1099);
    CHECK(counts.pinned_bytes == 32 * kib);
}

TEST_CASE("a second pass of transfers over a chunked buffer is all hits", "[rdma]") {
    connection both(GENERATE(source, sink));
    connect(both);
    const mapped_memory memory(mib);
    for (std::size_t i = 0; i < 20; ++i) {
        REQUIRE(both.transfer(memory.part(7 + (i % 10 * 100'000), 100'000)).right);
    }
    CHECK(both.subject.statistics().misses == 10);
    CHECK(both.subject.statistics().hits == 10);
}

std::size_t pinned_by_kernel() {
    return detail::proc_file("/proc/self/status").number_after("VmPin:").value_or(0) * kib;
}

TEST_CASE("the pins of freed memory are released while the application does nothing", "[rdma]") {
    connection both(source);
    connect(both);
    std::size_t with_buffer = 0;
    {
        const mapped_memory memory(probe_size);
        REQUIRE(both.transfer(memory.all()).tier == tier::cached);
        with_buffer = pinned_by_kernel();
    }
    CHECK(eventually([&] { return pinned_by_kernel() + probe_size <= with_buffer; }));
}

TEST_CASE("a completion handler may free the buffer, while another thread frees and trims",
          "[rdma][threads]") {
    connection both(source);
    connect(both);
    std::atomic<int> freed{0};
    for (int round = 0; round < 10; ++round) {
        const std::jthread other([] {
            std::vector<std::vector<char>>(8, std::vector<char>(64 * kib)).clear();
            malloc_trim(0);
        });
        auto memory = std::make_unique<mapped_memory>(32 * kib);
        const segment buffer = memory->all();
        REQUIRE(both.transfer(buffer).right);
        both.send_then(buffer, [&freed, memory = std::move(memory)](error_code, status) mutable {
            memory.reset();
            ++freed;
        });
        REQUIRE(eventually([&] { return freed > round; }));
    }
    CHECK(both.subject.statistics().invalidations >= 10);
}

TEST_CASE("read-only memory can be registered, and is read in place by a peer with the key",
          "[rdma]") {
    const peer who = GENERATE(peer::stranger, peer::trusted);
    connection both(source, probe_size, who);
    connect(both);
    const mapped_memory memory(probe_size);
    std::memset(memory.data(), 9, probe_size);
    must(mprotect(memory.data(), probe_size, PROT_READ) == 0, "mprotect");
    const registration held = both.subject.register_memory(buffer_of(memory.all()));
    const auto done = both.carry(memory.all(), 9);
    CHECK(done.right);
    CHECK(done.tier == (who == peer::trusted ? tier::registered : tier::none));
}

TEST_CASE("a message larger than the memlock limit arrives, though it cannot be registered",
          "[rdma]") {
    const memlock_scope scope(8 * mib);
    connection both(GENERATE(source, sink), 12 * mib);
    connect(both);
    const mapped_memory memory(12 * mib);
    CHECK(both.transfer(memory.all()).right);
    error_code ec;
    CHECK(!both.subject.register_memory(buffer_of(memory.all()), ec));
    CHECK(ec.message().starts_with("cannot pin 12 MiB: RLIMIT_MEMLOCK is 8 MiB, "));
    CHECK(both.transfer(memory.all()).right);
}

TEST_CASE("a full cache makes way for new connections", "[rdma]") {
    const memlock_scope scope(4 * mib);
    connection full(source);
    connect(full);
    const mapped_memory memory(4 * mib);
    for (std::size_t i = 0; i < 4 * mib; i += 128 * kib) {
        REQUIRE(full.transfer(memory.part(i, 128 * kib)).right);
    }
    const std::size_t cached = full.subject.statistics().pinned_bytes;
    std::list<connection> more;
    for (int i = 0; i < 6; ++i) {
        connect(more.emplace_back(source));
    }
    CHECK(full.subject.statistics().pinned_bytes < cached);
}

TEST_CASE("under a memlock limit of 64 KiB a forced RDMA link works or names the limit", "[rdma]") {
    const memlock_scope scope(64 * kib);
    const mapped_memory memory(probe_size);
    std::list<connection> all;
    error_code ec;
    while (!ec) {
        REQUIRE(all.size() < 16);
        connection& both = all.emplace_back(all.size() % 2 == 0 ? source : sink);
        ec = both.connect();
        CHECK((ec || both.transfer(memory.all()).right));
    }
    INFO(ec.message());
    CHECK(names_the_limit(ec));
}

// On one host shared memory would be chosen first, so this takes two guests.
TEST_CASE("an automatic address falls back to TCP once the memlock limit is spent", "[.pair]") {
    const char* index = std::getenv("RDMA_GUEST_INDEX");
    const char* peer = std::getenv("RDMA_GUEST_PEER");
    REQUIRE((index != nullptr && peer != nullptr));
    const bool listens = std::string_view(index) == "0";
    const context ctx;
    const listener door =
        listens ? ctx.listen(std::string(std::getenv("RDMA_GUEST_ADDRESS")) + ":7000") : listener{};
    const mapped_memory memory(probe_size);
    std::vector<endpoint> all(16);
    for (endpoint& each : all) {
        error_code ec;
        // The other guest may not be listening yet.
        REQUIRE(eventually([&] {
            each = listens ? door.accept() : ctx.connect(std::string(peer) + ":7000", ec);
            return !ec || &each != all.data();
        }));
        INFO(ec.message());
        REQUIRE(!ec);
        std::memset(memory.data(), listens ? 0 : 5, probe_size);
        listens ? each.receive(1, buffer_of(memory.all())) : each.send(1, buffer_of(memory.all()));
        CHECK(filled_with(memory.all(), 5));
    }
    CHECK(all.back().transport() == transport::tcp);
    all.back().close();
}

}  // namespace
}  // namespace millrace::test
