// Passes a count round the ranks and then a barrier, and prints what a rank costs.
//
//     ring                 only that
//     ring fan-in          first every rank sends to rank 0
//     ring run COMMAND     each rank runs a shell command before the barrier

#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <millrace/communicator.hpp>
#include <string>

namespace {

using boost::asio::buffer;
using std::chrono::steady_clock;

long kib_of(std::string_view field) {
    std::ifstream memory("/proc/self/smaps_rollup");
    std::string word;
    while (memory >> word && word != field) {
    }
    long kib = 0;
    memory >> kib;
    return kib;
}

void fan_in(const millrace::communicator& world) {
    char byte = 0;
    world.send(0, 1, buffer(&byte, 1));
    for (int each = 0; each < world.size() && world.rank() == 0; ++each) {
        world.receive(millrace::any_source, 1, buffer(&byte, 1));
    }
}

int go_round(const millrace::communicator& world) {
    int count = 0;
    const int previous = (world.rank() + world.size() - 1) % world.size();
    if (world.rank() != 0) {
        world.receive(previous, 0, buffer(&count, sizeof count));
    }
    ++count;
    world.send((world.rank() + 1) % world.size(), 0, buffer(&count, sizeof count));
    if (world.rank() == 0) {
        world.receive(previous, 0, buffer(&count, sizeof count));
    }
    return count;
}

}  // namespace

int main(int count, char** words) try {
    using namespace std::chrono_literals;
    const std::vector<std::string> arguments(words, words + count);
    const auto start = steady_clock::now();
    const millrace::context ctx{};
    const auto world = millrace::communicator::world(ctx);
    const long joining = (steady_clock::now() - start) / 1ms;

    if (count == 2 && arguments[1] == "fan-in") {
        fan_in(world);
    }
    const int counted = go_round(world);
    if (count == 3 && arguments[1] == "run") {
        // NOLINTNEXTLINE(concurrency-mt-unsafe,cert-env33-c): the test's own command.
        if (std::system(arguments[2].c_str()) != 0) {
            return 3;
        }
    }
    world.barrier();

    const std::filesystem::directory_iterator open("/proc/self/fd");
    std::array<long, 2> most{joining, std::distance(begin(open), end(open)) - 1};
    std::array<long, 2> total{kib_of("Pss:"), kib_of("Rss:")};
    world.reduce(0, std::span{most}, [](long one, long other) { return std::max(one, other); });
    world.allreduce(std::span{total}, std::plus{});
    if (world.rank() == 0) {
        std::cout << "ring of " << counted << ": joined in " << most[0] << " ms; per rank, "
                  << total[0] / world.size() << " KiB proportional, " << total[1] / world.size()
                  << " KiB resident, at most " << most[1] << " descriptors\n";
    }
} catch (const std::exception& problem) {
    std::cerr << std::string(problem.what()) + '\n';
    return 1;
}
