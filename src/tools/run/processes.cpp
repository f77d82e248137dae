#include "processes.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace millrace::run {
namespace {

pid_t parent_of(const std::filesystem::path& process) {
    std::string line;
    std::getline(std::ifstream(process / "stat"), line, '\0');
    // The name, in brackets, may hold anything.
    std::istringstream fields(line.substr(line.rfind(')') + 1));
    char state = 0;
    pid_t parent = 0;
    fields >> state >> parent;
    return parent;
}

}  // namespace

pipe_ends make_pipe() {
    std::array<int, 2> ends{};
    checked(::pipe2(ends.data(), O_CLOEXEC), "make a pipe");
    return {unique_fd(ends[0]), unique_fd(ends[1])};
}

pid_t spawn(const std::vector<char*>& command, const inheritance& original,
            const std::function<void()>& prepare) {
    pipe_ends report = make_pipe();
    const pid_t parent = ::getpid();
    const pid_t child = checked(::fork(), "start a process");
    int number = 0;
    if (child == 0) {
        ::prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (::getppid() == parent) {
            prepare();
            ::setrlimit(RLIMIT_NOFILE, &original.descriptors);
            ::pthread_sigmask(SIG_SETMASK, &original.blocked, nullptr);
            ::execvp(command.front(), command.data());
            number = errno;
            std::ignore = ::write(report.writer.get(), &number, sizeof number);
        }
        ::_exit(not_found);
    }
    report.writer.reset();
    if (::read(report.reader.get(), &number, sizeof number) > 0) {
        const std::string name = command.front();
        const bool here = name.find('/') == std::string::npos && ::access(name.c_str(), X_OK) == 0;
        throw failure(
            concat("cannot run ", name, ": ", std::generic_category().message(number),
                   number == ENOENT && here ? "; it is not on PATH, so write ./" + name : ""),
            number == ENOENT ? not_found : cannot_execute);
    }
    return child;
}

std::vector<pid_t> list_children() {
    std::vector<pid_t> children;
    std::error_code unreadable;
    for (const auto& entry : std::filesystem::directory_iterator("/proc", unreadable)) {
        const std::string name = entry.path().filename();
        if (name.find_first_not_of("0123456789") == std::string::npos &&
            parent_of(entry.path()) == ::getpid()) {
            children.push_back(std::stoi(name));
        }
    }
    return children;
}

void kill_descendants(const std::vector<pid_t>& spared) {
    siginfo_t any{};
    // Only children are signalled: until they are reaped their ids cannot pass to a stranger.
    while (::waitid(P_ALL, 0, &any, WEXITED | WNOHANG | WNOWAIT) == 0) {
        std::vector<pid_t> killed = list_children();
        std::erase_if(killed, [&spared](pid_t child) {
            return std::ranges::find(spared, child) != spared.end() || ::kill(child, SIGKILL) != 0;
        });
        if (killed.empty()) {
            return;
        }
        for (const pid_t child : killed) {
            ::waitpid(child, nullptr, 0);
        }
    }
}

int exit_status_of(int wait_status) noexcept {
    return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

std::string describe_end(int wait_status) {
    if (!WIFSIGNALED(wait_status)) {
        return concat("exited with status ", WEXITSTATUS(wait_status));
    }
    const int signal = WTERMSIG(wait_status);
    // NOLINTNEXTLINE(concurrency-mt-unsafe): one thread calls this.
    return concat("was killed by signal ", signal, " (", ::strsignal(signal), ')');
}

}  // namespace millrace::run
