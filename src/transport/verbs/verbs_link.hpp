#pragma once

#include <chrono>
#include <memory>

#include "transport/link.hpp"
#include "transport/verbs/queue_pair.hpp"

namespace millrace::detail {

enum class cm_role : std::uint8_t { active, passive };

/// The link over an established queue pair, whose other end offered `peer`.
std::unique_ptr<link> make_verbs_link(std::unique_ptr<queue_pair> pair, const link_terms& peer,
                                      cm_role role);

/// Sleeps until one of the descriptors is ready. False if the deadline came first.
bool await_descriptors(std::span<const link_descriptor> descriptors,
                       std::chrono::steady_clock::time_point deadline);

}  // namespace millrace::detail
