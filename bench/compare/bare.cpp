// The bare mechanisms under the comparison's rows, with no library: a cache line, the kernel's copy
// between processes, memcpy, and a TCP socket.
//
// usage: millrace-bare shm|tcp SECONDS ROW...     Rows that have no bare form are passed over.
//        millrace-bare blocking SECONDS PAIRS     The row trips:8, on blocking sockets.

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <cstring>
#include <functional>
#include <iostream>
#include <span>
#include <string>
#include <system_error>
#include <vector>

#include "binding.hpp"

namespace {

using namespace std::chrono_literals;

template <class T>
T checked(T result, const char* call) {
    if (result < 0) {
        throw std::system_error(errno, std::generic_category(), call);
    }
    return result;
}

/// Memory that a `fork` leaves shared.
template <class T>
T* make_shared_with_children() {
    return new (mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))
        T{};
}

/// Zero in the child, which does not outlive this process.
pid_t start_child() {
    const pid_t child = checked(fork(), "fork");
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    }
    return child;
}

/// A process and its child, and each one's end of a TCP connection between them.
struct connected_fork {
    connected_fork() {
        sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
        auto* const generic = reinterpret_cast<sockaddr*>(&address);
        socklen_t length = sizeof address;
        const int listener = checked(::socket(AF_INET, SOCK_STREAM, 0), "socket");
        checked(bind(listener, generic, length), "bind");
        checked(listen(listener, 1), "listen");
        checked(getsockname(listener, generic, &length), "getsockname");
        const pid_t parent = getpid();
        const pid_t child = start_child();
        rank = child == 0 ? 1 : 0;
        peer = child == 0 ? parent : child;
        if (child == 0) {
            socket = checked(::socket(AF_INET, SOCK_STREAM, 0), "socket");
            checked(connect(socket, generic, length), "connect");
        } else {
            prctl(PR_SET_PTRACER, child);
            socket = checked(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC), "accept");
        }
        const int on = 1;
        setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    }

    /// The first process sends, unless `reply`. With `MSG_DONTWAIT` for `flags`, it spins.
    void transfer(std::span<char> bytes, bool reply, int flags = MSG_DONTWAIT) const {
        while (!bytes.empty()) {
            const ssize_t moved = (rank == 1) == reply
                                      ? send(socket, bytes.data(), bytes.size(), flags)
                                      : recv(socket, bytes.data(), bytes.size(), flags);
            if (moved >= 0 || errno != EAGAIN) {
                bytes = bytes.subspan(checked(moved != 0 ? moved : -1, "the connection"));
            }
        }
    }

    void bind_to_core() const {
        if (const auto cores = millrace::bench::choose_two_cores()) {
            millrace::bench::bind_this_thread(rank == 0 ? cores->first : cores->second);
        }
    }

    int rank = 0;
    pid_t peer = 0;
    int socket = -1;
};

/// A base of its own, because it must be mapped before the fork.
struct shared_lines {
    struct lines {
        struct alignas(128) line {
            std::atomic<long> count{0};
        };
        std::array<line, 2> side;
        std::chrono::duration<double> elapsed{};
        std::atomic<bool> failed{false};
    };

    lines* shared = make_shared_with_children<lines>();
};

/// Two processes, each on a core of its own, that share a few cache lines and a TCP connection.
class pair_of_processes : shared_lines, public connected_fork {
public:
    pair_of_processes() { bind_to_core(); }

    void signal() { shared->side[rank].count = ++signals_; }

    void await() {
        for (++awaited_; shared->side[1 - rank].count < awaited_;) {
            if (shared->failed) {
                throw std::runtime_error("the other process failed");
            }
        }
    }

    void give_up() { shared->failed = true; }

    /// The seconds that one round takes.
    double time(double seconds, const std::function<void()>& round) {
        for (long count = 1;; count *= 2) {
            const auto start = std::chrono::steady_clock::now();
            for (long done = 0; done < count; ++done) {
                round();
            }
            if (rank == 0) {
                shared->elapsed = std::chrono::steady_clock::now() - start;
            }
            meet();
            const double elapsed = shared->elapsed.count();
            meet();
            if (elapsed > seconds / 2) {
                return elapsed / static_cast<double>(count);
            }
        }
    }

    void meet() {
        signal();
        await();
    }

private:
    long signals_ = 0;
    long awaited_ = 0;
};

/// A row's figure, or zero. The buffers lie at the same addresses in both processes.
double measure(pair_of_processes& both, bool tcp, double seconds, const std::string& row,
               std::span<char> from, std::span<char> to) {
    const std::string kind = row.substr(0, row.find(':'));
    std::size_t end = 0;
    const std::string numbers = row.substr(kind.size() + 1);
    std::size_t bytes = std::stoul(numbers, &end);
    bytes *= kind == "stream" && end < numbers.size() ? std::stoul(numbers.substr(end + 1)) : 1;
    const auto rate = [&](const std::function<void()>& round) {
        return static_cast<double>(bytes) / both.time(seconds, round) / 1e9;
    };
    if (bytes > from.size()) {
        return 0;
    }
    if (kind == "latency" && tcp) {
        return 1e6 / 2 * both.time(seconds, [&] {
            both.transfer(to.first(bytes), false);
            both.transfer(to.first(bytes), true);
        });
    }
    if (kind == "latency" && bytes <= 8) {
        return 1e6 / 2 * both.time(seconds, [&] {
            both.rank == 0 ? both.signal() : both.await();
            both.rank == 0 ? both.await() : both.signal();
        });
    }
    if (kind != "stream" && kind != "chunks" && kind != "allocated") {
        return 0;
    }
    if (tcp) {
        return rate([&] { both.transfer(to.first(bytes), false); });
    }
    // Each process moves half.
    const iovec source{from.data() + both.rank * bytes / 2, bytes / 2};
    const iovec sink{to.data() + both.rank * bytes / 2, bytes / 2};
    return rate([&] {
        if (kind == "allocated") {
            std::memcpy(sink.iov_base, source.iov_base, source.iov_len);
        } else if (both.rank == 0) {
            checked(process_vm_writev(both.peer, &source, 1, &sink, 1, 0), "process_vm_writev");
        } else {
            checked(process_vm_readv(both.peer, &sink, 1, &source, 1, 0), "process_vm_readv");
        }
        both.meet();
    });
}

void run(std::span<char*> words) {
    constexpr std::size_t largest = std::size_t{64} << 20;
    std::vector<char> from(largest);
    std::vector<char> to(largest);
    pair_of_processes both;
    std::memset(from.data(), 1, largest);
    std::memset(to.data(), 2, largest);
    try {
        both.meet();
        for (const std::string row : words.subspan(3)) {
            const double figure =
                measure(both, words[1] == std::string("tcp"), std::stod(words[2]), row, from, to);
            if (both.rank == 0 && figure != 0) {
                std::cout << row << ' ' << figure << '\n' << std::flush;
            }
        }
    } catch (...) {
        both.give_up();
        throw;
    }
    wait(nullptr);
}

/// Sleeps in `recv` between messages, the first byte of which says whether another follows.
std::int64_t count_trips(const connected_fork& both, std::chrono::duration<double> limit) {
    const auto end = std::chrono::steady_clock::now() + limit;
    std::int64_t trips = 0;
    for (std::array<char, 8> message{1}; message[0] != 0; ++trips) {
        message[0] = static_cast<char>(both.rank == 0 && std::chrono::steady_clock::now() < end);
        both.transfer(message, false, 0);
        both.transfer(message, true, 0);
    }
    return trips;
}

/// The mean of every pair's round trips. As with ranks, only a single pair is bound to cores.
void run_blocking(std::chrono::duration<double> limit, int pairs) {
    struct sums {
        std::atomic<std::int64_t> nanoseconds;
        std::atomic<std::int64_t> trips;
    };
    auto* const all = make_shared_with_children<sums>();
    for (int pair = 0; pair < pairs; ++pair) {
        if (start_child() == 0) {
            const connected_fork both;
            if (pairs == 1) {
                both.bind_to_core();
            }
            count_trips(both, limit / 8);
            const auto start = std::chrono::steady_clock::now();
            const std::int64_t trips = count_trips(both, limit);
            if (both.rank == 0) {
                all->nanoseconds += (std::chrono::steady_clock::now() - start) / 1ns;
                all->trips += trips;
                wait(nullptr);
            }
            return;
        }
    }
    for (int status = 0; wait(&status) > 0;) {
        if (status != 0) {
            throw std::runtime_error("a pair of processes failed");
        }
    }
    std::cout << "trips:8 "
              << static_cast<double>(all->nanoseconds) / static_cast<double>(all->trips) / 1e3
              << '\n';
}

}  // namespace

int main(int argc, char** argv) {
    try {
        if (argc < 4) {
            throw std::invalid_argument(
                "usage: millrace-bare shm|tcp SECONDS ROW..., or blocking SECONDS PAIRS");
        }
        if (argv[1] == std::string("blocking")) {
            run_blocking(std::stod(argv[2]) * 1s, std::max(1, std::stoi(argv[3])));
        } else {
            run({argv, static_cast<std::size_t>(argc)});
        }
    } catch (const std::exception& failure) {
        std::cerr << "millrace-bare: " << failure.what() << '\n';
        return 1;
    }
}
