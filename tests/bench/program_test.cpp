#include "program.hpp"

#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <millrace/context.hpp>

#include "expect.hpp"
#include "quantity.hpp"
#include "text.hpp"

namespace millrace::bench {
namespace {

using texts = std::vector<std::string>;

// Unbound, because other tests run beside these.
constexpr auto briefly = " --csv --cores none --iterations 3 ";

/// One column of the CSV that a successful run prints.
texts column(program& run, std::string_view key) {
    REQUIRE(run.status() == 0);
    const std::string csv = run.out();
    const auto lines = split(csv, '\n');
    const auto keys = split(lines.front(), ',');
    const auto index = static_cast<std::size_t>(std::ranges::find(keys, key) - keys.begin());
    texts cells;
    for (std::size_t line = 1; line + 1 < lines.size(); ++line) {
        cells.emplace_back(split(lines[line], ',').at(index));
    }
    return cells;
}

void check_figures(program& run, std::string_view key, std::size_t rows) {
    const texts figures = column(run, key);
    CHECK(figures.size() == rows);
    for (const std::string& figure : figures) {
        CHECK(std::stod(figure) > 0);
    }
}

void check_every_mode(const std::string& flags, const std::string& transport) {
    struct example {
        const char* arguments;
        const char* figure;
        std::size_t rows;
    };
    for (const auto& [arguments, figure, rows] :
         {example{"chunked --size 1000003 --chunk 4097,256k --depth 1,3", "gb_per_s", 5},
          example{"latency --size 0,8,100k", "median_us", 3},
          example{"bandwidth --size 1,300k --depth 2", "gb_per_s", 2},
          example{"bidirectional --size 1,300k --depth 2", "gb_per_s", 2},
          example{"rate --size 8", "messages_per_s", 1},
          example{"scatter --blocks 1,300 --size 1001", "total_us", 2},
          example{"chunked --size 1M --chunk 256k --depth 2 --both-ways", "gb_per_s", 2},
          example{"read --size 1,300k --depth 2", "gb_per_s", 2},
          example{"write --size 1,300k --depth 2", "gb_per_s", 2},
          example{"read --blocks 1,300 --size 1001", "total_us", 2},
          example{"write --blocks 1,300 --size 1001", "total_us", 2}}) {
        const std::string_view mode = split(arguments, ' ').front();
        if (mentions(flags, "by-hand") && (mode == "read" || mode == "write")) {
            continue;
        }
        CAPTURE(arguments, flags, transport);
        program run(concat(arguments, briefly, flags, " --transport ", transport));
        check_figures(run, figure, rows);
        CHECK(column(run, mode == "write" ? "sender_path" : "receiver_path")
                  .back()
                  .starts_with(transport + '/'));
        CHECK(run.err().empty());
    }
}

/// Passes on a message if there is one, changing a byte in each of `size` bytes.
void relay(const endpoint& from, const endpoint& to, std::size_t size) {
    if (const auto next = from.try_peek(any_tag)) {
        std::vector<std::byte> data(next->size);
        error_code closed;
        from.receive(next->tag, boost::asio::buffer(data), closed);
        if (data.size() == size) {
            data[1234] ^= std::byte{0x10};
        }
        to.send(next->tag, boost::asio::buffer(data), closed);
    }
}

bool running(pid_t pid) {
    std::string number;
    std::string name;
    char state = 'Z';
    std::ifstream(concat("/proc/", pid, "/stat")) >> number >> name >> state;
    return state != 'Z';
}

TEST_CASE("every mode runs over shared memory and TCP, through every API") {
    for (const char* flags : {"--api request", "--api callback", "--api coroutine"}) {
        check_every_mode(flags, "shm");
        check_every_mode(flags, "tcp");
    }
}

TEST_CASE("--iterations counts messages in a stream, and passes in chunked") {
    program stream("rate --size 8 --depth 4 --iterations 1001 --csv --cores none");
    CHECK(column(stream, "messages") == texts{"1001"});
    program passes(concat("--size 64k --chunk 16k --depth 2", briefly));
    CHECK(column(passes, "messages") == texts{"3", "12"});
}

TEST_CASE("a timed run prints a table and draws a plot") {
    const auto file = std::filesystem::temp_directory_path() / concat("bench", ::getpid(), ".svg");
    program run(concat("bandwidth --size 64k --time 20ms --baseline --plot ", file.string()));
    REQUIRE(run.status() == 0);
    CHECK(mentions(run.out(), "plain copy"));
    CHECK(mentions(run.out(), "Payloads checked"));
    CHECK(mentions(concat(std::ifstream(file).rdbuf()), "<polyline"));
    std::filesystem::remove(file);
}

TEST_CASE("chunked ends with its best row beside a plain copy, also on busy cores") {
    program run("--size 1M --chunk 256k --depth 2 --iterations 3 --busy cores --cores none");
    REQUIRE(run.status() == 0);
    CHECK(mentions(run.out(), "busy cores"));
    CHECK(mentions(run.out(), "% of a plain copy"));
}

TEST_CASE("each side has its own memory, and the row says which path that took") {
    program run(concat("bandwidth --size 1M --send-memory allocated --register", briefly));
    CHECK(column(run, "receiver_path") == texts{"shm/mapped"});
}

TEST_CASE("a listener runs the plan that the connecting side sends") {
    for (const char* flags : {"--api coroutine", "--cache off"}) {
        program listening("--listen 127.0.0.1:0");
        program connecting(concat("bidirectional --size 1k:4k --transport tcp ", flags, briefly,
                                  "--connect ", listening.address()));
        check_figures(connecting, "gb_per_s", 3);
        CHECK(listening.status() == 0);
        CHECK(mentions(listening.out(), "running bidirectional"));
    }
}

TEST_CASE("a byte that changes on the way fails the run, which names its offset") {
    const context middle;
    program listening("--listen 127.0.0.1:0");
    const listener door = middle.listen(":0");
    program connecting(concat("--size 5000", briefly, "--connect ", door.address()));
    const endpoint sender = door.accept();
    const endpoint receiver = middle.connect(listening.address());
    await([&] {
        relay(sender, receiver, 5000);
        relay(receiver, sender, 5000);
        return connecting.ended();
    });
    CHECK(connecting.status() == 3);
    CHECK(mentions(connecting.err(), "wrong byte at offset 1234 "));
    CHECK(listening.status() == 3);
}

TEST_CASE("the death of the second process is reported") {
    for (const char* api : {"request", "callback", "coroutine"}) {
        program run(concat("bidirectional --size 64k --time 1h --cores none --api ", api));
        await([&] { return !run.out().empty(); });
        ::kill(run.child(), SIGKILL);
        CHECK(run.status() == 1);
        CHECK(mentions(run.err(), "the second process was killed by signal 9"));
    }
}

TEST_CASE("the second process goes with the first, even when it is stopped") {
    program run("latency --size 8 --time 1h --cores none");
    await([&] { return !run.out().empty(); });
    const pid_t second = run.child();
    REQUIRE(running(second));
    ::kill(second, SIGSTOP);
    ::kill(run.pid(), SIGKILL);
    await([&] { return !running(second); });
}

TEST_CASE("what cannot be run is explained before anything is measured") {
    struct example {
        const char* arguments;
        int status;
        const char* words;
    };
    for (const auto& [arguments, status, words] :
         {example{"--size 4X", 2, "--size: \"4X\" is not a size"},
          example{"--plot /no/such/folder/x.svg", 2, "--plot: cannot write /no/such/folder/x.svg"},
          example{"--send-memory device", 1, "device memory needs a GPU"},
          example{"--receive-memory pinned", 1, "receiver cannot run this: pinned memory needs"},
          example{"--init-cuda", 1, "--init-cuda needs a GPU"},
          example{"--size 1T", 1, "lower --size"},
          example{"--size 1k --cores 100000,0", 1, "--cores: core 100000"}}) {
        program run(arguments, "CUDA_VISIBLE_DEVICES=");
        CHECK(run.status() == status);
        CHECK(mentions(run.err(), words));
        CHECK(run.out().empty());
    }
}

TEST_CASE("help and the version go to standard output") {
    program help("--help");
    CHECK(help.status() == 0);
    CHECK(mentions(help.out(), "Examples:"));
    program version("--version");
    CHECK(version.status() == 0);
    CHECK(version.out().starts_with("millrace-bench "));
}

TEST_CASE("chunked runs over RDMA, and shows the tier and the hit rate", "[.rdma]") {
    const std::string chunked =
        concat("--transport rdma --size 2M --chunk 512k --depth 2", briefly);
    program cached(chunked);
    CHECK(column(cached, "receiver_path") == texts(2, "rdma/rendezvous"));
    CHECK(column(cached, "receiver_tier") == texts(2, "cached"));
    CHECK(column(cached, "receiver_hit_rate") == texts(2, "1.00000"));
    program uncached(chunked + "--cache off");
    CHECK(column(uncached, "sender_tier").front() != "cached");
    CHECK(column(uncached, "receiver_tier").front() != "cached");
    program registered(chunked + "--register");
    CHECK(column(registered, "sender_tier") == texts(2, "registered"));
}

TEST_CASE("every mode runs on every kind of CUDA memory", "[.gpu]") {
    program probe(concat("latency --size 8 --init-cuda", briefly));
    if (probe.status() != 0 && mentions(probe.err(), "needs a GPU")) {
        test::skip_program("no GPU");
    }
    for (const char* flags :
         {"--memory device", "--memory device --register", "--memory by-hand", "--memory pooled",
          "--memory vmm --register", "--send-memory device --receive-memory pinned",
          "--send-memory registered --receive-memory device"}) {
        check_every_mode(flags, "shm");
    }
    check_every_mode("--memory device", "tcp");
    program busy("bandwidth --size 4M --memory device --busy gpu --time 100ms --csv");
    check_figures(busy, "kernel_pace", 1);
}

}  // namespace
}  // namespace millrace::bench
