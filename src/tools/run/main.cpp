// millrace-run is two processes, so that whichever is killed, the other clears the job away. This
// one only passes signals on to its child, the supervisor, whose children are the ranks.

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "supervisor.hpp"

namespace millrace::run {
namespace {

/// Or one of this program's own descriptors would be taken for a standard stream.
void fill_standard_streams() {
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; ++stream) {
        if (::fcntl(stream, F_GETFD) < 0) {
            checked(::open("/dev/null", O_RDWR), "open /dev/null");  // NOLINT(*-cloexec-*)
        }
    }
}

/// A signal that was ignored from the start, as under `nohup`, stays ignored.
sigset_t signals_to_hear() {
    sigset_t heard;
    sigemptyset(&heard);
    sigaddset(&heard, SIGCHLD);
    for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) {
        struct sigaction action{};
        if (::sigaction(signal, nullptr, &action) == 0 && action.sa_handler != SIG_IGN) {
            sigaddset(&heard, signal);
        }
    }
    return heard;
}

int forward_signals(const sigset_t& heard, pid_t supervisor, const unique_fd& orders) {
    int wait_status = 0;
    while (::waitpid(supervisor, &wait_status, WNOHANG) == 0) {
        siginfo_t about{};
        if (const int signal = ::sigwaitinfo(&heard, &about); signal > 0 && signal != SIGCHLD) {
            const order given{signal, about.si_code == SI_KERNEL && signal != SIGHUP};
            std::ignore = ::write(orders.get(), &given, sizeof given);
        }
    }
    return wait_status;
}

int run(const plan& wanted) {
    fill_standard_streams();
    std::signal(SIGCHLD, SIG_DFL);
    inheritance original;
    ::getrlimit(RLIMIT_NOFILE, &original.descriptors);
    const sigset_t heard = signals_to_hear();
    ::pthread_sigmask(SIG_BLOCK, &heard, &original.blocked);

    // A shell that ran this with `exec` may have left children that are no part of the job.
    const std::vector<pid_t> strangers = list_children();
    ::prctl(PR_SET_CHILD_SUBREAPER, 1);
    pipe_ends orders = make_pipe();
    const pid_t supervisor = checked(::fork(), "start a process");
    if (supervisor == 0) {
        orders.writer.reset();
        sigset_t all;
        sigfillset(&all);
        ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
        return supervise(wanted, original, std::move(orders.reader));
    }
    const int wait_status = forward_signals(heard, supervisor, orders.writer);
    if (WIFSIGNALED(wait_status)) {
        kill_descendants(strangers);
        say("the job's supervisor ", describe_end(wait_status));
    }
    return exit_status_of(wait_status);
}

}  // namespace
}  // namespace millrace::run

int main(int count, char** words) {
    using namespace millrace::run;
    try {
        const auto wanted = read_command_line(std::span(words, count).subspan(1));
        return wanted ? run(*wanted) : 0;
    } catch (const failure& problem) {
        say(problem.what());
        return problem.status;
    } catch (const std::exception& problem) {
        say(problem.what());
        return own_failure;
    }
}
