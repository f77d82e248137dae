#include <cerrno>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <system_error>

#include "failure.hpp"
#include "plot.hpp"
#include "session.hpp"
#include "text.hpp"

namespace millrace::bench {
namespace {

enum exit_status : std::uint8_t { done, failed, bad_command_line, wrong_byte };

std::string cannot_write(const std::string& file) {
    return concat("--plot: cannot write ", file, ": ", std::generic_category().message(errno));
}

/// Finds out now what would otherwise cost the whole run, and leaves the file as it was.
void require_writable(const std::string& file) {
    std::error_code ignored;
    const bool existed = std::filesystem::exists(std::filesystem::symlink_status(file, ignored));
    if (!std::ofstream(file, std::ios::app)) {
        throw usage_error(cannot_write(file));
    }
    if (!existed) {
        std::filesystem::remove(file, ignored);
    }
}

void measure(const command& given) {
    if (given.plot) {
        require_writable(*given.plot);
    }
    const report results = run_sender(given);
    if (given.plot && !(std::ofstream(*given.plot) << to_svg(results) << std::flush)) {
        throw std::runtime_error(cannot_write(*given.plot));
    }
    if (!std::cout) {
        throw std::runtime_error("cannot write the results to standard output");
    }
}

exit_status run(int argc, const char* const* argv) {
    const char* speaker = "millrace-bench: ";
    try {
        const auto given = parse_command_line(argc, argv, std::cout);
        if (given && given->parent) {
            speaker = "millrace-bench (second process): ";
        }
        if (given && (given->parent || given->listen)) {
            run_receiver(*given);
        } else if (given) {
            measure(*given);
        }
        return done;
    } catch (const reported_by_sender&) {
        return failed;
    } catch (const usage_error& problem) {
        std::cerr << speaker << problem.what() << "\nSee millrace-bench --help.\n";
        return bad_command_line;
    } catch (const wrong_payload& problem) {
        std::cerr << speaker << problem.what() << '\n';
        return wrong_byte;
    } catch (const std::exception& problem) {
        std::cerr << speaker << describe(problem) << '\n';
        return failed;
    }
}

}  // namespace
}  // namespace millrace::bench

int main(int argc, char** argv) {
    return millrace::bench::run(argc, argv);
}
