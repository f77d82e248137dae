#pragma once

#include <memory>
#include <millrace/detail/group.hpp>
#include <vector>

#include "group/job.hpp"

namespace millrace::detail {

/// A communicator's state, for `members`, of whom this process is number `rank`.
std::shared_ptr<group> make_group(std::shared_ptr<job> in, std::vector<peer_entry> members,
                                  int rank);

/// `error::invalid_argument` unless `rank` is one of `size`.
error_code check_rank(int rank, int size) noexcept;

}  // namespace millrace::detail
