#include "second_process.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <system_error>
#include <thread>

#include "text.hpp"

namespace millrace::bench {

second_process::second_process(std::vector<std::string> arguments) {
    // Tools such as valgrind make the link name the program, while the link itself is the tool.
    std::string program = std::filesystem::read_symlink("/proc/self/exe");
    std::vector<char*> argv{program.data()};
    for (std::string& each : arguments) {
        argv.push_back(each.data());
    }
    argv.push_back(nullptr);

    // An ignored SIGCHLD is inherited, and would discard the exit status.
    static_cast<void>(std::signal(SIGCHLD, SIG_DFL));
    const pid_t parent = ::getpid();
    pid_ = ::fork();
    if (pid_ < 0) {
        throw std::system_error(errno, std::generic_category(), "cannot start the second process");
    }
    if (pid_ == 0) {
        // The parent may have died before the request for a signal was made.
        if (::prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && ::getppid() == parent) {
            ::execv(argv[0], argv.data());
        }
        ::_exit(127);
    }
}

second_process::~second_process() {
    if (!status_) {
        ::kill(pid_, SIGKILL);
        while (::waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) {
        }
    }
}

bool second_process::wait_for(seconds limit) {
    const auto deadline = clock::now() + limit;
    while (!status_) {
        int status = 0;
        if (::waitpid(pid_, &status, WNOHANG) == pid_) {
            status_ = status;
        } else if (clock::now() >= deadline) {
            return false;
        } else {
            std::this_thread::sleep_for(std::chrono::milliseconds(2));
        }
    }
    return true;
}

std::string second_process::fate() const {
    if (!status_) {
        return "does not answer";
    }
    const int status = *status_;
    if (WIFSIGNALED(status)) {
        const char* const meaning = ::strsignal(WTERMSIG(status));
        return concat("was killed by signal ", WTERMSIG(status), " (", meaning, ')');
    }
    return concat("exited with status ", WEXITSTATUS(status));
}

}  // namespace millrace::bench
