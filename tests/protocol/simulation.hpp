#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace millrace::test {

/// How often each path and each outcome came up, by name.
using coverage = std::map<std::string, std::size_t>;

/// Runs a few engines over simulated links, with everything chosen by `seed`, and checks them
/// against a plain model of matching. Returns the first invariant that broke, or nothing.
std::string simulate(std::uint64_t seed, coverage& seen);

}  // namespace millrace::test
