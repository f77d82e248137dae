#include "program.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <sstream>
#include <thread>

#include "support/catch.hpp"
#include "text.hpp"

namespace millrace::bench {
namespace {

using namespace std::chrono_literals;

std::string contents(int file) {
    std::string text(1 << 16, '\0');
    text.resize(
        static_cast<std::size_t>(std::max<ssize_t>(::pread(file, text.data(), text.size(), 0), 0)));
    return text;
}

/// Two processes write to it, and a memfd's position is not safe to share.
int output_file() {
    const int file = ::memfd_create("output", MFD_CLOEXEC);
    REQUIRE(::fcntl(file, F_SETFL, O_APPEND) == 0);
    return file;
}

/// Found from this program's own place, so that both can be copied to another host.
std::string benchmark_path() {
    const auto tests = std::filesystem::read_symlink("/proc/self/exe").parent_path();
    return tests.parent_path() / "bin" / "millrace-bench";
}

std::vector<char*> pointers_to(std::vector<std::string>& words) {
    std::vector<char*> pointers;
    pointers.reserve(words.size() + 1);
    for (std::string& word : words) {
        pointers.push_back(word.data());
    }
    pointers.push_back(nullptr);
    return pointers;
}

}  // namespace

void await(const std::function<bool()>& condition) {
    const auto deadline = std::chrono::steady_clock::now() + 300s;
    while (!condition()) {
        if (std::chrono::steady_clock::now() > deadline) {
            FAIL("the deadline passed");
        }
        std::this_thread::sleep_for(1ms);
    }
}

program::program(const std::string& arguments, const std::string& variable)
    : out_(output_file()), err_(output_file()) {
    std::istringstream line(arguments);
    std::vector<std::string> words{benchmark_path()};
    words.insert(words.end(), std::istream_iterator<std::string>(line), {});
    std::vector<std::string> variables(variable.empty() ? 0 : 1, variable);
    for (char** each = environ; *each != nullptr; ++each) {
        variables.emplace_back(*each);
    }
    posix_spawn_file_actions_t actions;
    ::posix_spawn_file_actions_init(&actions);
    ::posix_spawn_file_actions_adddup2(&actions, out_, STDOUT_FILENO);
    ::posix_spawn_file_actions_adddup2(&actions, err_, STDERR_FILENO);
    const int problem = ::posix_spawn(&pid_, words[0].c_str(), &actions, nullptr,
                                      pointers_to(words).data(), pointers_to(variables).data());
    ::posix_spawn_file_actions_destroy(&actions);
    REQUIRE(problem == 0);
}

program::~program() {
    if (!status_) {
        ::kill(pid_, SIGKILL);
        ::waitpid(pid_, nullptr, 0);
    }
    ::close(out_);
    ::close(err_);
}

std::string program::out() const {
    return contents(out_);
}

std::string program::err() const {
    return contents(err_);
}

bool program::ended() {
    if (int raw = 0; !status_ && ::waitpid(pid_, &raw, WNOHANG) == pid_) {
        status_ = WIFEXITED(raw) ? WEXITSTATUS(raw) : -1;
    }
    return status_.has_value();
}

int program::status() {
    await([this] { return ended(); });
    UNSCOPED_INFO("standard error: " << err());
    return status_.value_or(-1);
}

std::string program::address() const {
    await([this] { return out().find('\n') != std::string::npos; });
    const std::string line = out().substr(0, out().find('\n'));
    return line.substr(line.rfind(' ') + 1);
}

pid_t program::child() const {
    pid_t found = 0;
    await([&] {
        return !!(std::ifstream(concat("/proc/", pid_, "/task/", pid_, "/children")) >> found);
    });
    return found;
}

}  // namespace millrace::bench
