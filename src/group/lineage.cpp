// A claim is the name of an empty memory file that stays open, across exec too. A child inherits
// it, and so keeps it if it is orphaned. One whose descriptors were closed finds it in an ancestor.

#include "group/lineage.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "base/log.hpp"
#include "host/proc_file.hpp"

namespace millrace::detail {
namespace {

constexpr std::string_view claim_link = "/memfd:";
constexpr std::string_view claim_title = "millrace-rank ";

std::string own_claim_title() {
    return concat(claim_title, ::getpid(), ' ');
}

std::string claim_word(const launch_signs& identity) {
    std::string all;
    for (const std::string& sign : identity) {
        all += sign + '\0';
    }
    return concat('#', std::hash<std::string>{}(all), ' ');
}

/// The names of the claims that a process has open.
std::vector<std::string> claims_in(const std::string& folder) {
    std::vector<std::string> claims;
    const std::string start = concat(claim_link, claim_title);
    std::error_code hidden;
    for (std::filesystem::directory_iterator each(folder + "/fd", hidden), end; each != end;
         each.increment(hidden)) {
        if (const std::string link = std::filesystem::read_symlink(each->path(), hidden);
            link.starts_with(start)) {
            claims.push_back(link.substr(claim_link.size()));
        }
    }
    return claims;
}

/// Each entry has a NUL before it and after it.
std::string first_environment_of(const std::string& folder) {
    std::string entries(1, '\0');
    proc_file file((folder + "/environ").c_str());
    while (const auto line = file.next_line()) {
        entries += *line;
    }
    // A process that sets its title may blank this memory.
    return entries.find('=') != std::string::npos && entries[1] != '\0' ? entries : "";
}

bool has_sign(const std::string& environment, const std::string& sign) {
    const bool unset = sign.find('=') + 1 == sign.size();
    return environment.find(concat('\0', sign, '\0')) != std::string::npos ||
           (unset && environment.find(concat('\0', sign)) == std::string::npos);
}

}  // namespace

launch_signs read_signs(std::span<const char* const> names) {
    launch_signs signs;
    for (const char* name : names) {
        const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
        signs.push_back(concat(name, '=', value != nullptr ? value : ""));
    }
    return signs;
}

lineage::lineage() {
    std::string folder = "/proc/self";
    while (const std::size_t parent =
               proc_file((folder + "/status").c_str()).number_after("PPid:").value_or(0)) {
        folder = concat("/proc/", parent);
        ancestors_.push_back({folder, first_environment_of(folder)});
    }
}

std::size_t lineage::generations_with(const launch_signs& signs) const {
    const auto lacks_one = [&signs](const ancestor& each) {
        return !each.environment.empty() &&
               !std::ranges::all_of(signs, [&](const std::string& sign) {
                   return has_sign(each.environment, sign);
               });
    };
    return std::ranges::find_if(ancestors_, lacks_one) - ancestors_.begin();
}

bool lineage::claimed_above(const launch_signs& identity, std::size_t generations) const {
    const std::string own = own_claim_title();
    const std::string word = claim_word(identity);
    const auto claimed_in = [&](const std::string& folder) {
        return std::ranges::any_of(claims_in(folder), [&](const std::string& claim) {
            return !claim.starts_with(own) && claim.find(word) != std::string::npos;
        });
    };
    return claimed_in("/proc/self") ||
           std::ranges::any_of(
               std::span(ancestors_).first(std::min(generations, ancestors_.size())), claimed_in,
               &ancestor::folder);
}

void claim_rank(std::span<const launch_signs> identities) {
    std::string name = own_claim_title();
    for (const launch_signs& identity : identities) {
        name += claim_word(identity);
    }
    const bool made_before = std::ranges::any_of(
        claims_in("/proc/self"), [&name](const std::string& one) { return one.starts_with(name); });
    // NOLINTNEXTLINE(android-cloexec-memfd-create): it is there to be inherited.
    if (!made_before && ::memfd_create(name.c_str(), 0) < 0) {
        log(log_level::info, "the programs that this rank starts will take themselves for it: ",
            describe_errno(errno));
    }
}

}  // namespace millrace::detail
