#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace millrace::detail {

/// What a launcher has set, as the `NAME=VALUE` of each variable that tells its ranks apart. An
/// unset one has an empty value.
using launch_signs = std::vector<std::string>;

launch_signs read_signs(std::span<const char* const> names);

/// The processes above this one. The environment says that a launcher is somewhere among them, but
/// not how far up, nor whether one in between is the rank that it meant.
class lineage {
public:
    lineage();

    /// How many ancestors, from the parent up, were started with these signs too.
    [[nodiscard]] std::size_t generations_with(const launch_signs& signs) const;

    /// Whether this process comes from another that called `claim_rank` with `identity`. That one
    /// is looked for among the descriptors that were inherited, and in the nearest `generations`.
    [[nodiscard]] bool claimed_above(const launch_signs& identity, std::size_t generations) const;

private:
    struct ancestor {
        std::string folder;       ///< In /proc.
        std::string environment;  ///< As it started. Empty if it is hidden or was overwritten.
    };

    std::vector<ancestor> ancestors_;
};

/// Shows every process that this one starts from now on that the rank of each of these identities
/// is taken. It leaves the environment alone, which other threads and the application read.
void claim_rank(std::span<const launch_signs> identities);

}  // namespace millrace::detail
