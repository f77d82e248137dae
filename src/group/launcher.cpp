#include "group/launcher.hpp"

#include <charconv>
#include <cstdlib>

#include "connect/address.hpp"
#include "group/job_socket.hpp"

namespace millrace::detail {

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

std::unique_ptr<launcher> find_launcher(core& in, error_code& ec) {
    if (!variable(job_socket::variable).empty()) {
        return join_millrace_run(in.limits, ec);
    }
    return nullptr;
}

}  // namespace millrace::detail
