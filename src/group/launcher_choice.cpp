// Which of the launchers that the environment shows, if any, started this process as a rank.

#include <algorithm>
#include <array>

#include "connect/address.hpp"
#include "group/job_socket.hpp"
#include "group/launcher.hpp"
#include "group/lineage.hpp"

namespace millrace::detail {
namespace {

/// A launcher that the environment shows.
struct shown_launcher {
    decltype(&join_pmix) join;
    launch_signs signs;
    launch_signs meeting{};     ///< What else tells one of its jobs from another.
    bool set_by_ranks = false;  ///< A rank may have set the signs itself, after it started.

    [[nodiscard]] launch_signs identity() const {
        launch_signs all = signs;
        all.insert(all.end(), meeting.begin(), meeting.end());
        return all;
    }
};

constexpr std::array run_signs{job_socket::variable, "MILLRACE_RANK", "MILLRACE_SIZE"};
constexpr std::array pmix_signs{"PMIX_NAMESPACE", "PMIX_RANK"};
constexpr std::array variables_signs{"RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID",
                                     "TORCHELASTIC_ERROR_FILE"};
constexpr std::array variables_meeting{"MASTER_ADDR", "MASTER_PORT", "MILLRACE_JOB_PORT"};

constexpr const char* other_mpirun = "use millrace-run, or the mpirun of Open MPI 4 or later";

/// The sign of several ranks under a launcher that millrace cannot talk to, and the cure.
constexpr std::array<std::pair<const char*, const char*>, 6> foreign_signs{{
    {"MILLRACE_SIZE", "use millrace-run, which sets that variable itself"},
    {"OMPI_COMM_WORLD_SIZE", other_mpirun},
    {"MV2_COMM_WORLD_SIZE", other_mpirun},
    {"SLURM_STEP_NUM_TASKS", "use srun --mpi=pmix"},
    {"PMI_SIZE", other_mpirun},
    {"PMI_PORT", other_mpirun},
}};

bool is_set(const char* name) {
    return !variable(name).empty();
}

bool shows_several(const char* name) {
    return is_set(name) && variable(name) != "1";
}

/// Carrying on would make each of the ranks a world of its own.
error_code refuse_foreign(const std::string& name) {
    const char* const cure =
        std::ranges::find(foreign_signs, name, [](const auto& row) { return row.first; })->second;
    return make_error(error::startup_failed, name, " is ", printable(variable(name.c_str())),
                      ", so this is one of several ranks, under a launcher that millrace cannot "
                      "talk to; ",
                      cure,
                      ", or set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT, or set "
                      "MILLRACE_SIZE=1 to run alone");
}

/// In the order that decides between those that came with the same process. A foreign launcher has
/// no `join`.
std::vector<shown_launcher> list_shown() {
    std::vector<shown_launcher> shown;
    if (is_set(job_socket::variable)) {
        shown.push_back({join_millrace_run, read_signs(run_signs)});
    }
    const bool torchrun = is_set("TORCHELASTIC_RUN_ID");
    const bool pmix = is_set("PMIX_NAMESPACE");
    if (pmix && !torchrun) {
        shown.push_back({join_pmix, read_signs(pmix_signs)});
    }
    // With nowhere to meet, the two only pass on what another launcher said.
    const bool only_repeat = !shown.empty() && !is_set("MASTER_ADDR");
    if ((is_set("RANK") || is_set("WORLD_SIZE")) && !only_repeat) {
        shown.push_back(
            {join_by_variables, read_signs(variables_signs), read_signs(variables_meeting), true});
    }
    if (pmix && torchrun) {
        shown.push_back({join_pmix, read_signs(pmix_signs)});
    }
    for (const auto& [name, cure] : foreign_signs) {
        if (shows_several(name)) {
            shown.push_back({nullptr, read_signs({&name, 1})});
        }
    }
    return shown;
}

}  // namespace

std::unique_ptr<launcher> find_launcher(const settings& limits, error_code& ec) {
    const std::vector<shown_launcher> shown = list_shown();
    if (shown.empty() || (variable("MILLRACE_SIZE") == "1" && !is_set(job_socket::variable))) {
        return nullptr;
    }
    const lineage above;
    const auto depth = [&above](const shown_launcher& each) {
        return above.generations_with(each.signs);
    };
    const shown_launcher& inner = *std::ranges::min_element(shown, {}, depth);
    if (inner.join == nullptr) {
        ec = refuse_foreign(inner.signs.front().substr(0, inner.signs.front().find('=')));
        return nullptr;
    }
    if (above.claimed_above(inner.identity(), depth(inner) + (inner.set_by_ranks ? 1 : 0))) {
        return nullptr;
    }
    std::vector<launch_signs> identities;
    for (const shown_launcher& each : shown) {
        if (each.join != nullptr) {
            identities.push_back(each.identity());
        }
    }
    claim_rank(identities);
    return inner.join(limits, ec);
}

}  // namespace millrace::detail
