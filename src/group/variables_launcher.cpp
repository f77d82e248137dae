// Start-up from RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT.

#include "connect/address.hpp"
#include "group/launcher.hpp"

namespace millrace::detail {
namespace {

/// torchrun holds MASTER_PORT itself, and a second job's is often the very next.
constexpr int port_offset = 32;
constexpr int highest_port = 65535;

std::uint16_t meeting_port(error_code& ec) {
    if (!variable("MILLRACE_JOB_PORT").empty()) {
        return static_cast<std::uint16_t>(number_in("MILLRACE_JOB_PORT", 1, highest_port, ec));
    }
    const int held = number_in("MASTER_PORT", 1, highest_port, ec);
    return static_cast<std::uint16_t>(held + port_offset <= highest_port ? held + port_offset
                                                                         : held - port_offset);
}

std::string master_host(error_code& ec) {
    const std::string given = variable("MASTER_ADDR");
    const bool bare_six = given.find(':') != std::string::npos && !given.starts_with('[');
    error_code problem;
    const parsed_address parsed =
        parse_address(bare_six ? concat('[', given, "]:1") : given + ":1", problem);
    if (!ec && (problem || given.empty())) {
        ec = make_error(error::startup_failed, "MASTER_ADDR is ",
                        given.empty() ? "not set" : concat('"', printable(given), '"'),
                        ", but must be the name or address of rank 0's host, without a port");
    }
    return parsed.host;
}

}  // namespace

std::unique_ptr<launcher> join_by_variables(const settings& limits, error_code& ec) {
    const int size = number_in("WORLD_SIZE", 1, wire::envelope::most_members, ec);
    if (!ec && size == 1 && variable("RANK").empty()) {
        return nullptr;
    }
    const int rank = number_in("RANK", 0, size - 1, ec);
    if (size == 1) {
        return nullptr;
    }
    meeting_place where{master_host(ec), meeting_port(ec), limits.key};
    const bool one_host =
        !variable("LOCAL_WORLD_SIZE").empty() && number_in("LOCAL_WORLD_SIZE", 1, size, ec) == size;
    if (one_host) {
        where.host = "127.0.0.1";
    }
    std::unique_ptr<launcher> made = join_at(where, rank, size, limits);
    made->one_host = one_host;
    return made;
}

}  // namespace millrace::detail
