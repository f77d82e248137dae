#include "command_line.hpp"

#include <charconv>
#include <string_view>

#include "failure.hpp"

namespace millrace::run {
namespace {

constexpr const char* help = R"(Usage: millrace-run -n N [OPTION...] PROGRAM [ARGUMENT...]

Starts N ranks of PROGRAM on this machine, and waits for them.

  -n, -np N        the number of ranks
  --no-bind        do not bind ranks to cores
  --keep-going     let the other ranks carry on when one fails
  --grace SECONDS  how long ranks that were told to end have before they are killed (3)
  -h, --help       print this
  --version        print the version

Rank 0 reads the standard input. The exit status is that of the first rank to fail, or 128 plus
the signal that killed it; 127 if PROGRAM is missing, 126 if it cannot be run, and 125 if
millrace-run itself fails.
)";

int number_after(std::span<char*>& words, int least, int most) {
    const std::string_view option = words.front();
    const std::string_view text = words.size() > 1 ? words[1] : "";
    int number = 0;
    const auto [rest, problem] = std::from_chars(text.begin(), text.end(), number);
    if (problem != std::errc{} || rest != text.end() || number < least || number > most) {
        throw failure(concat(option, " needs a whole number from ", least, " to ", most, ", not \"",
                             text, '"'));
    }
    words = words.subspan(1);
    return number;
}

}  // namespace

std::optional<plan> read_command_line(std::span<char*> words) {
    plan wanted;
    for (; !words.empty() && *words.front() == '-'; words = words.subspan(1)) {
        const std::string_view option = words.front();
        if (option == "--") {
            words = words.subspan(1);
            break;
        }
        if (option == "-n" || option == "-np" || option == "--np") {
            wanted.ranks = number_after(words, 1, 16384);
        } else if (option == "--no-bind") {
            wanted.bind = false;
        } else if (option == "--keep-going") {
            wanted.keep_going = true;
        } else if (option == "--grace") {
            wanted.grace = std::chrono::seconds(number_after(words, 0, 86400));
        } else if (option == "-h" || option == "--help") {
            std::fputs(help, stdout);
            return std::nullopt;
        } else if (option == "--version") {
            std::puts("millrace-run " MILLRACE_RUN_VERSION);
            return std::nullopt;
        } else {
            throw failure(concat(option, " is not an option; see millrace-run --help"));
        }
    }
    if (wanted.ranks == 0 || words.empty()) {
        throw failure(concat(wanted.ranks == 0 ? "the number of ranks" : "the program",
                             " is missing; write millrace-run -n N PROGRAM [ARGUMENT...]"));
    }
    wanted.command.assign(words.begin(), words.end());
    wanted.command.push_back(nullptr);
    return wanted;
}

}  // namespace millrace::run
