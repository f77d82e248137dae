#include "command_line.hpp"

#include <CLI/CLI.hpp>
#include <array>
#include <functional>
#include <utility>

#include "failure.hpp"
#include "quantity.hpp"
#include "text.hpp"

namespace millrace::bench {
namespace {

using namespace std::string_view_literals;

constexpr auto introduction = R"(Measures millrace between two processes, and checks what arrives.
With no address it starts the second process itself.

Modes:
  chunked        a large buffer in chunks, over chunk sizes and depths (default)
  latency        half a round trip: median, p99 and p99.9
  bandwidth      a stream of messages in one direction
  bidirectional  a stream in each direction at once
  rate           small messages per second
  scatter        many scattered blocks as one message: time to post and to arrive
  read, write    one-sided: a stream, or with --blocks, scattered blocks as one operation
)";

constexpr auto closing = R"(Kinds of memory:
  pageable    from malloc (default)      pinned      from cudaHostAlloc
  allocated   from context::allocate     registered  pageable, then cudaHostRegister
  device      from cudaMalloc            by-hand     device, copied through a pinned
  pooled      from cudaMallocAsync                   buffer by this program
  vmm         from cuMemCreate, in segments of 20 MiB that can be shared

Sizes: 4096, 4k, 4M, 4MiB, 4mb and 1.5G are all read in powers of 1024. A list is
8,1k,1M; the range 1k:64M doubles and 1k:64M:4 quadruples. GB/s is 10^9 bytes a second.

Examples:
  millrace-bench
  millrace-bench --size 256M --chunk 256k:8M --depth 2,8 --plot chunks.svg
  millrace-bench latency --size 8:64k --transport tcp --api coroutine
  millrace-bench bandwidth --size 64M --memory device --register --baseline
  millrace-bench scatter --blocks 20k --size 16k --memory device --register
  millrace-bench read --blocks 100k --size 16k --memory allocated --baseline
  millrace-bench --listen 0.0.0.0:7000                        (on node7)
  millrace-bench --connect node7:7000 --transport rdma --json

Exit status: 0 done, 1 failed, 2 bad command line, 3 a wrong byte arrived.)";

/// `A,B`, or one number for both sides.
std::pair<std::size_t, std::size_t> parse_pair(std::string_view text) {
    const auto parts = split(text, ',');
    if (parts.size() > 2) {
        throw usage_error(concat('"', text, "\" has more than the sender's and the receiver's"));
    }
    return {parse_count(parts.front()), parse_count(parts.back())};
}

class parser {
public:
    parser() : app_(introduction, "millrace-bench") {
        app_.footer(closing);
        app_.get_formatter()->column_width(26);
        app_.set_version_flag("--version", "millrace-bench " MILLRACE_BENCH_VERSION);
        group_ = "Positionals";
        option("mode", "", "One of the modes above",
               [this](auto text) { plan_.mode = parse_name<mode>(text); });
        add_shape();
        add_memory();
        add_method();
        add_peer();
        add_output();
    }

    std::optional<command> parse(int argc, const char* const* argv, std::ostream& out) {
        try {
            app_.parse(argc, argv);
        } catch (const CLI::Success& answer) {
            app_.exit(answer, out, out);
            return std::nullopt;
        } catch (const CLI::ParseError& problem) {
            throw usage_error(problem.what());
        }
        refuse_both("--time", "--iterations");
        refuse_both("--json", "--csv");
        refuse_both("--listen", "--connect");
        if (result_.listen) {
            refuse_a_plan();
        }
        trials_of(plan_);
        return result_;
    }

private:
    CLI::Option* option(const std::string& flag, const std::string& value, const std::string& help,
                        const std::function<void(std::string_view)>& take) {
        const auto naming_the_flag = [flag, take](const std::string& text) {
            try {
                take(text);
            } catch (const usage_error& problem) {
                throw usage_error(concat(flag, ": ", problem.what()));
            }
        };
        return app_.add_option_function<std::string>(flag, naming_the_flag, help)
            ->type_name(value)
            ->group(group_);
    }

    void flag(const std::string& spelling, const std::string& help,
              const std::function<void()>& take) {
        app_.add_flag_callback(spelling, take, help)->group(group_);
    }

    void add_shape() {
        group_ = "What to move";
        option("--size", "SIZES",
               "Message sizes; chunked: the buffer (64M); scatter: a block (16k)",
               [this](auto text) { plan_.sizes = parse_list(text, parse_size); });
        option("--chunk", "SIZES", "Chunk sizes, in chunked (64k:16M:4)",
               [this](auto text) { plan_.chunks = parse_list(text, parse_size); });
        option("--depth", "COUNTS", "Messages in flight (chunked: 1,2,4,16; rate: 256; else 16)",
               [this](auto text) { plan_.depths = parse_list(text, parse_count); });
        option("--blocks", "COUNTS", "Blocks in a message, in scatter (20k), read and write",
               [this](auto text) { plan_.blocks = parse_list(text, parse_count); });
        flag("--both-ways", "Stream in both directions at once, in chunked, bandwidth and rate",
             [this] { plan_.both_ways = true; });
    }

    // Options take effect in the order that they are declared, so one side's overrides --memory.
    void add_memory() {
        group_ = "Memory";
        option("--memory", "KIND", "The memory of both sides", [this](auto text) {
            plan_.sender.memory = plan_.receiver.memory = parse_name<memory_kind>(text);
        });
        option("--send-memory", "KIND", "The memory of this side",
               [this](auto text) { plan_.sender.memory = parse_name<memory_kind>(text); });
        option("--receive-memory", "KIND", "The memory of the other side",
               [this](auto text) { plan_.receiver.memory = parse_name<memory_kind>(text); });
        flag("--register", "Pass the buffers to context::register_memory first",
             [this] { plan_.register_memory = true; });
        option("--cache", "on|off", "The registration cache of both sides",
               [this](auto text) { plan_.cache = choose(text, std::array{"on"sv, "off"sv}) == 0; });
        option("--gpus", "A,B", "The CUDA devices of this side and the other (0,0)",
               [this](auto text) {
                   std::tie(plan_.sender.gpu, plan_.receiver.gpu) = parse_pair(text);
               });
        flag("--init-cuda", "Initialise CUDA on both sides, even for host memory",
             [this] { plan_.init_cuda = true; });
    }

    void add_method() {
        group_ = "How to measure";
        option("--api", "NAME", "request (default), callback or coroutine",
               [this](auto text) { plan_.api = parse_name<api>(text); });
        option("--time", "TIME", "How long to measure each row (500ms; scatter: 2s)",
               [this](auto text) { plan_.time = parse_duration(text); });
        option("--iterations", "COUNT", "Instead: messages a row; chunked: passes over the buffer",
               [this](auto text) { plan_.iterations = parse_count(text); });
        flag("--baseline", "Also time a plain memcpy or cudaMemcpy of the same bytes",
             [this] { plan_.baseline = true; });
        option("--busy", "cores|gpu|both", "Keep each side's core spinning, or its GPU copying",
               [this](auto text) { plan_.busy = parse_name<load>(text); });
        option("--cores", "A,B|none", "Bind this side and the other (on one host: chosen for you)",
               [this](auto text) {
                   result_.choose_cores = false;
                   if (text != "none") {
                       std::tie(plan_.sender.core, plan_.receiver.core) = parse_pair(text);
                   }
               });
    }

    void add_peer() {
        group_ = "The other side";
        option("--transport", "NAME", "auto (default), shm, rdma or tcp", [this](auto text) {
            constexpr std::array links{transport::automatic, transport::shm, transport::rdma,
                                       transport::tcp};
            result_.transport =
                links[choose(text, std::array{"auto"sv, "shm"sv, "rdma"sv, "tcp"sv})];
        });
        option("--listen", "HOST:PORT", "Serve one run; the other side has the flags",
               [this](auto text) { result_.listen = text; });
        option("--connect", "HOST:PORT", "Run against a side that listens",
               [this](auto text) { result_.connect = text; });
        option("--parent", "", "", [this](auto text) { result_.parent = text; })->group("");
    }

    void add_output() {
        group_ = "Output";
        flag("--json", "Print JSON and no table", [this] { result_.format = format::json; });
        flag("--csv", "Print CSV and no table", [this] { result_.format = format::csv; });
        option("--plot", "FILE.svg", "Also draw the rows", [this](std::string_view text) {
            if (!text.ends_with(".svg") && !text.ends_with(".SVG")) {
                throw usage_error(concat("the plot is SVG, so \"", text, "\" must end in .svg"));
            }
            result_.plot = text;
        });
    }

    void refuse_both(const std::string& one, const std::string& other) const {
        if (app_.count(one) != 0 && app_.count(other) != 0) {
            throw usage_error(concat("give ", one, " or ", other, ", not both"));
        }
    }

    void refuse_a_plan() const {
        for (const CLI::Option* given : app_.parse_order()) {
            const std::string spelling = given->get_name();
            if (spelling != "--listen" && spelling != "--transport" && spelling != "--cache") {
                throw usage_error(concat(spelling, " belongs on the side that has --connect, ",
                                         "which sends the plan and prints the results"));
            }
        }
    }

    CLI::App app_;
    std::string group_;
    command result_;
    plan& plan_ = result_.plan;
};

}  // namespace

std::optional<command> parse_command_line(int argc, const char* const* argv, std::ostream& out) {
    return parser().parse(argc, argv, out);
}

}  // namespace millrace::bench
