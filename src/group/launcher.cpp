#include "group/launcher.hpp"

#include <array>
#include <charconv>
#include <cstdlib>

#include "connect/address.hpp"
#include "group/job_socket.hpp"

namespace millrace::detail {
namespace {

bool is_set(const char* name) {
    return !variable(name).empty();
}

/// Carrying on would make each of the ranks a world of its own.
error_code refuse_other_launchers() {
    constexpr const char* other_mpirun = "use millrace-run, or the mpirun of Open MPI 4 or later";
    constexpr std::array<std::pair<const char*, const char*>, 6> signs{{
        {"MILLRACE_SIZE", "use millrace-run, which sets that variable itself"},
        {"OMPI_COMM_WORLD_SIZE", other_mpirun},
        {"MV2_COMM_WORLD_SIZE", other_mpirun},
        {"SLURM_STEP_NUM_TASKS", "use srun --mpi=pmix"},
        {"PMI_SIZE", other_mpirun},
        {"PMI_PORT", other_mpirun},
    }};
    for (const auto& [name, cure] : signs) {
        if (const std::string value = variable(name); !value.empty() && value != "1") {
            return make_error(error::startup_failed, name, " is ", printable(value),
                              ", so this is one of several ranks, under a launcher that millrace "
                              "cannot talk to; ",
                              cure,
                              ", or set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT, or set "
                              "MILLRACE_SIZE=1 to run alone");
        }
    }
    return {};
}

}  // namespace

std::string variable(const char* name) {
    const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
    return std::string(trim(value != nullptr ? value : ""));
}

int number_in(const char* name, int least, int most, error_code& ec) {
    const std::string value = variable(name);
    const std::string_view text = value;
    int number = 0;
    const auto [rest, problem] = std::from_chars(text.begin(), text.end(), number);
    if (problem == std::errc{} && rest == text.end() && number >= least && number <= most) {
        return number;
    }
    if (!ec) {
        ec = make_error(error::startup_failed, name, " is ",
                        text.empty() ? "not set" : concat('"', printable(text), '"'),
                        ", but must be a whole number from ", least, " to ", most);
    }
    return least;
}

time_point startup_deadline(const settings& limits) noexcept {
    const std::chrono::milliseconds limit = limits.startup_timeout;
    return limit.count() != 0 ? core::deadline_after(limit) : never;
}

std::unique_ptr<launcher> find_launcher(const settings& limits, error_code& ec) {
    if (is_set(job_socket::variable)) {
        return join_millrace_run(limits, ec);
    }
    if (variable("MILLRACE_SIZE") == "1") {
        return nullptr;
    }
    // Where one launcher has started another, the inner one counts: srun often starts torchrun.
    if (is_set("PMIX_NAMESPACE") && !is_set("TORCHELASTIC_RUN_ID")) {
        return join_pmix(limits, ec);
    }
    if (is_set("RANK") || is_set("WORLD_SIZE")) {
        return join_by_variables(limits, ec);
    }
    ec = refuse_other_launchers();
    return nullptr;
}

}  // namespace millrace::detail
