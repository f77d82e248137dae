#include "tools/info/trial.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <memory>
#include <random>
#include <sstream>
#include <system_error>

#include "base/text.hpp"
#include "base/unique_fd.hpp"
#include "mover/path_choice.hpp"
#include "tools/info/exchange.hpp"

namespace millrace::info {
namespace {

using detail::concat;
using both_results = std::array<side_result, 2>;

constexpr unsigned seconds_allowed = 120;

[[noreturn]] void fail(const char* what) {
    throw std::system_error(errno, std::generic_category(), what);
}

std::shared_ptr<both_results> share_results() {
    void* start = mmap(nullptr, sizeof(both_results), PROT_READ | PROT_WRITE,
                       MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) {
        fail("cannot map memory");
    }
    return {new (start) both_results{}, [](both_results* old) { munmap(old, sizeof *old); }};
}

/// The two processes are siblings, like the ranks of a job: Yama would favour a parent.
class process_pair {
public:
    process_pair() = default;
    process_pair(const process_pair&) = delete;
    process_pair& operator=(const process_pair&) = delete;

    ~process_pair() {
        for (const pid_t each : ids_) {
            if (each > 0) {
                kill(each, SIGKILL);
                waitpid(each, nullptr, 0);
            }
        }
    }

    void start(std::size_t index, const side_orders& orders, side_result& result) {
        ids_.at(index) = fork();
        if (ids_.at(index) < 0) {
            fail("cannot start a process");
        }
        if (ids_.at(index) == 0) {
            alarm(seconds_allowed);
            run_side(orders, result);
        }
    }

    /// Waits for either to end, and gives its index.
    std::size_t next(int& status) {
        for (;;) {
            const pid_t ended = wait(&status);
            if (ended < 0) {
                fail("cannot wait for a process");
            }
            if (auto* const which = std::ranges::find(ids_, ended); which != ids_.end()) {
                *which = 0;
                return which - ids_.begin();
            }
        }
    }

private:
    std::array<pid_t, 2> ids_{};
};

std::string describe_end(int status) {
    if (!WIFSIGNALED(status)) {
        return concat("the process exited with status ", WEXITSTATUS(status));
    }
    return WTERMSIG(status) == SIGALRM ? concat("it did not finish in ", seconds_allowed, " s")
                                       : concat("the process died of signal ", WTERMSIG(status));
}

/// The library's own reasons include their cure, except where that is to use other memory.
std::string cure_for(std::string_view fallback, origin memory) {
    const bool unregistered = fallback.starts_with("registered per operation") ||
                              fallback.starts_with("copied instead of registered");
    if (fallback.find("GPU memory is never registered") != std::string_view::npos) {
        return "send from and receive into memory from cudaMalloc";
    }
    const bool could_register =
        memory != origin::registered && memory != origin::allocated && memory < origin::cuda_device;
    if (unregistered && could_register) {
        return "register the buffer once with context::register_memory, or use context::allocate";
    }
    return fallback.ends_with("MILLRACE_GPUDIRECT is off") ? "unset it" : "";
}

/// Staging that is the design for this memory and link, and so is no fallback.
finding explain_staging(const trial& row) {
    const bool pooled = row.memory >= origin::cuda_pooled;
    if (row.transport == transport::tcp) {
        return {"a socket cannot reach device memory, so it is staged through the host",
                pooled ? "use RDMA between hosts, and memory from cudaMalloc"
                       : "use RDMA between hosts"};
    }
    if (pooled && row.transport == transport::rdma) {
        return {"pooled and managed memory is not lent to a NIC, so it is staged",
                "send from and receive into memory from cudaMalloc"};
    }
    if (pooled) {
        return {"pooled and managed memory is not lent to another process, so it is staged",
                "use memory from cudaMalloc, and register it with context::register_memory"};
    }
    if (row.memory == origin::cuda_device && row.transport == transport::shm) {
        return {"unregistered device memory is not lent to another process, so it is staged",
                "register it with context::register_memory"};
    }
    return {"device memory is staged through the host", "MILLRACE_LOG=debug may say why"};
}

void explain(trial& row, const both_results& results) {
    // What a link noted as it was set up does not touch these two, the best that there are.
    if (row.large.protocol == protocol::mapped || row.large.protocol == protocol::device_copy) {
        return;
    }
    for (const side_result& each : results) {
        std::istringstream lines(each.fallbacks.data());
        for (std::string line; std::getline(lines, line);) {
            const finding found{line, cure_for(line, row.memory)};
            if (std::ranges::find(row.slow, found) == row.slow.end()) {
                row.slow.push_back(found);
            }
        }
    }
    if (row.slow.empty() && row.large.protocol == protocol::staged) {
        row.slow.push_back(explain_staging(row));
    }
}

void run_trial(const trial_plan& plan, const std::string& key, trial& row) {
    const auto results = share_results();
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) {
        fail("cannot make a pipe");
    }
    const detail::unique_fd from(ends[0]);
    const detail::unique_fd to(ends[1]);
    process_pair processes;
    processes.start(0, {plan, row, key, true, to.get()}, results->at(0));
    processes.start(1, {plan, row, key, false, from.get()}, results->at(1));

    for (int left = 2; left > 0; --left) {
        int status = 0;
        const side_result& ended = results->at(processes.next(status));
        if (status != 0 || ended.outcome != verdict::arrived) {
            row.outcome = status != 0 ? verdict::failed : ended.outcome;
            row.problem = status != 0 ? describe_end(status) : ended.problem.data();
            return;
        }
    }
    row.outcome = verdict::arrived;
    row.small = results->front().small;
    row.large = results->front().large;
    explain(row, *results);
}

}  // namespace

std::vector<trial> run_trials(const trial_plan& plan) {
    // An RDMA listener cannot be on loopback, so a key keeps everyone else out.
    std::random_device entropy;
    const std::string key = concat(entropy(), '-', entropy(), '-', entropy(), '-', entropy());

    std::vector<trial> rows;
    bool use_gpu = !plan.host_only;
    for (const transport link : {transport::shm, transport::rdma, transport::tcp}) {
        for (std::size_t index = 0; index < origin_names.size(); ++index) {
            const auto memory = static_cast<origin>(index);
            if (needs_gpu(memory) && !use_gpu) {
                break;
            }
            // Large enough for the path that all larger messages take.
            const std::size_t size =
                memory >= origin::cuda_device ? detail::relay_size / 2 : detail::mib;
            trial& row = rows.emplace_back(trial{link, memory, size});
            run_trial(plan, key, row);
            use_gpu = use_gpu && row.outcome != verdict::no_gpu;
            if (row.outcome == verdict::no_transport) {
                break;
            }
        }
    }
    return rows;
}

}  // namespace millrace::info
