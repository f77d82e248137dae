#include "rig/process.hpp"

#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <iostream>

namespace millrace::test {
namespace {

namespace fs = std::filesystem;

constexpr int inherited_socket = 3;

bool readable(int fd, std::chrono::milliseconds limit) {
    pollfd waiting{fd, POLLIN, 0};
    return ::poll(&waiting, 1, static_cast<int>(limit.count())) == 1;
}

/// A role travels as its distance from here, which is the same wherever the program is loaded.
std::uintptr_t origin() {
    return reinterpret_cast<std::uintptr_t>(&readable);
}

/// The sum of the figures on the lines of a `status` file whose names end in `name`.
std::size_t figure(const fs::path& folder, std::string_view name) {
    std::ifstream file(folder / "status");
    std::size_t sum = 0;
    for (std::string key, rest; file >> key && std::getline(file, rest);) {
        sum += key.ends_with(name) ? std::stoull(rest) : 0;
    }
    return sum;
}

}  // namespace

void intercom::say(std::string_view text) const {
    ::send(socket_.get(), text.data(), text.size(), MSG_NOSIGNAL);
}

std::string intercom::hear(caller where) const {
    std::array<char, 1024> text{};
    demand(readable(socket_.get(), 2 * patience()), "the other process said nothing", where);
    const ssize_t size = ::recv(socket_.get(), text.data(), text.size(), 0);
    demand(size > 0, "the other process has ended", where);
    return {text.data(), static_cast<std::size_t>(size)};
}

bool intercom::has_news() const {
    return readable(socket_.get(), 0ms);
}

peer_process::peer_process(role body) {
    std::array<int, 2> ends{};
    demand(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) == 0, "socketpair");
    socket_.reset(ends[0]);
    const detail::unique_fd theirs(ends[1]);

    std::array<std::string, 4> words{"peer", "[peer]", "--out", "/dev/null"};
    const std::array<char*, 5> command{words[0].data(), words[1].data(), words[2].data(),
                                       words[3].data(), nullptr};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, theirs.get(), inherited_socket);
    const int failed = posix_spawn(&id_, fs::read_symlink("/proc/self/exe").c_str(), &actions,
                                   nullptr, command.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    demand(failed == 0, "cannot start a peer process");
    say(reinterpret_cast<std::uintptr_t>(body) - origin());
}

void peer_process::kill() noexcept {
    if (const pid_t process = std::exchange(id_, 0); process > 0) {
        ::kill(process, SIGKILL);
        ::waitpid(process, nullptr, 0);
    }
}

void peer_process::stop() const {
    siginfo_t event{};
    demand(id_ > 0 && ::kill(id_, SIGSTOP) == 0 &&
               ::waitid(P_PID, static_cast<id_t>(id_), &event, WSTOPPED | WEXITED | WNOWAIT) == 0 &&
               event.si_code == CLD_STOPPED,
           "the peer process did not stop");
}

void peer_process::resume() const {
    demand(id_ > 0 && ::kill(id_, SIGCONT) == 0, "the peer process did not resume");
}

void peer_process::join(caller where) {
    int status = 0;
    eventually([&] { return ::waitpid(id_, &status, WNOHANG) == id_; }, where);
    id_ = 0;
    demand(status == 0, "the peer process ended with wait status " + std::to_string(status), where);
}

usage usage::of(pid_t process) {
    const fs::path folder = "/proc/" + std::to_string(process);
    usage found{.resident = figure(folder, "VmRSS:") * kib,
                .peak_resident = figure(folder, "VmHWM:") * kib,
                .data = figure(folder, "VmData:") * kib};
    found.descriptors = static_cast<std::size_t>(
        std::distance(fs::directory_iterator(folder / "fd"), fs::directory_iterator()));
    std::ifstream maps(folder / "maps");
    for (std::string line; std::getline(maps, line); ++found.mappings) {
        found.named_shared_mappings += mentions(line, "/dev/shm/") ? 1 : 0;
    }
    for (const fs::directory_entry& thread : fs::directory_iterator(folder / "task")) {
        found.context_switches += figure(thread.path(), "_ctxt_switches:");
    }
    clockid_t clock{};
    timespec used{};
    demand(clock_getcpuclockid(process, &clock) == 0 && clock_gettime(clock, &used) == 0,
           "cannot read a process's CPU time");
    found.cpu_time = std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
    return found;
}

usage usage::of_self() {
    return of(::getpid());
}

TEST_CASE("the way in for a peer process", "[.peer]") {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    try {
        const intercom test(inherited_socket);
        reinterpret_cast<peer_process::role>(origin() + test.hear_number())(test);
    } catch (const std::exception& failure) {
        std::cerr << "in a peer process: " << failure.what() << '\n';
        FAIL();
    }
}

}  // namespace millrace::test
