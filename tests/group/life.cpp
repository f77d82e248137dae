// What a process may do besides being a rank. Each mode prints what the test of a launcher expects.
//
//     life fork                 a forked child makes a world, says what it holds, and exits
//     life c++|mpi [PROGRAM]    leaves the job, and then calls _exit, or becomes PROGRAM
//     life listen               is no rank, and says what a wildcard listener advertises
//     life call ADDRESS         is no rank, and connects to one

#include <mpi.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <iostream>
#include <millrace/millrace.hpp>
#include <string>

namespace {

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread sets a variable or exits.

void say(const std::string& line) {
    std::cout << line + '\n' << std::flush;
}

int size_of_a_job() {
    const millrace::context ctx{};
    const auto world = millrace::communicator::world(ctx);
    world.barrier();
    return world.size();
}

bool holds_job_socket() {
    const char* const name = std::getenv("MILLRACE_JOB_SOCKET");
    for (int each = 0; each < 1024 && name != nullptr; ++each) {
        sockaddr_un peer{};
        socklen_t size = sizeof peer - 1;
        if (::getpeername(each, reinterpret_cast<sockaddr*>(&peer), &size) == 0 &&
            peer.sun_family == AF_UNIX && std::string_view(&peer.sun_path[1]) == name) {
            return true;
        }
    }
    return false;
}

int fork_as_a_rank() {
    int status = -1;
    {
        const millrace::context ctx{};
        const auto world = millrace::communicator::world(ctx);
        const pid_t child = ::fork();
        if (child == 0) {
            say(holds_job_socket() ? "the child holds the job socket" : "the child let go");
            say("the child's world has " + std::to_string(size_of_a_job()));
            std::exit(0);
        }
        ::waitpid(child, &status, 0);
        world.barrier();
    }
    say("the next job has " + std::to_string(size_of_a_job()));
    return status == 0 ? 0 : 1;
}

// NOLINTEND(concurrency-mt-unsafe)

}  // namespace

int main(int count, char** words) try {
    const std::span arguments(words, count);
    const std::string mode = count > 1 ? arguments[1] : "";
    if (mode == "fork") {
        return fork_as_a_rank();
    }
    if (mode == "listen") {
        const millrace::context ctx{};
        say(ctx.listen("*:0").address());
        return 0;
    }
    if (mode == "call" && count == 3) {
        const millrace::context ctx{};
        const millrace::endpoint peer = ctx.connect(arguments[2]);
        say("connected");
        return 0;
    }
    if (mode == "mpi") {
        MPI_Init(nullptr, nullptr);
        MPI_Finalize();
    } else if (mode == "c++") {
        size_of_a_job();
    } else {
        return 2;
    }
    if (count > 2) {
        ::execvp(arguments[2], &arguments[2]);
    }
    ::_exit(count > 2 ? 127 : 0);
} catch (const std::exception& problem) {
    std::cerr << std::string(problem.what()) + '\n';
    return 1;
}
