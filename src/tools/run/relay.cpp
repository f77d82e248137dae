#include "relay.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include <array>

#include "processes.hpp"

namespace millrace::run {
namespace {

constexpr std::size_t most_held_back = std::size_t{1} << 20;

bool same_file(int one, int other) {
    struct stat first{};
    struct stat second{};
    return ::fstat(one, &first) == 0 && ::fstat(other, &second) == 0 &&
           first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

bool write_all(int to, std::string_view text) {
    while (!text.empty()) {
        if (const ssize_t written = ::write(to, text.data(), text.size()); written >= 0) {
            text.remove_prefix(written);
        } else if (pollfd room{to, POLLOUT, 0}; errno == EAGAIN) {
            ::poll(&room, 1, -1);
        } else if (errno != EINTR) {
            return false;
        }
    }
    return true;
}

}  // namespace

relay::outlets relay::add_rank() {
    outlets made{add_stream(STDOUT_FILENO), {}};
    // One pipe for both keeps a rank's output and errors in the order written.
    made.error =
        made.out && same_file(STDOUT_FILENO, STDERR_FILENO)
            ? unique_fd(checked(::fcntl(made.out.get(), F_DUPFD_CLOEXEC, 0), "make a pipe"))
            : add_stream(STDERR_FILENO);
    return made;
}

unique_fd relay::add_stream(int to) {
    if (::isatty(to) != 0) {
        return {};
    }
    pipe_ends ends = make_pipe();
    streams_.push_back({std::move(ends.reader), to, {}});
    return std::move(ends.writer);
}

void relay::start() {
    thread_ = std::jthread([this] { run(); });
}

void relay::pass_on(stream& which) {
    std::array<char, 65536> chunk{};
    const ssize_t size = ::read(which.from.get(), chunk.data(), chunk.size());
    std::string& text = which.unfinished;
    text.append(chunk.data(), size > 0 ? size : 0);
    const std::size_t ready =
        size <= 0 || text.size() > most_held_back ? text.size() : text.rfind('\n') + 1;
    const bool written = write_all(which.to, std::string_view(text).substr(0, ready));
    if (!written && errno != EPIPE) {
        say("cannot write the output: ", std::generic_category().message(errno));
    }
    text.erase(0, ready);
    // Once nobody reads, the rank gets the broken pipe that it would have got on its own.
    if (size <= 0 || !written) {
        which.from.reset();
    }
}

void relay::run() {
    std::vector<pollfd> waits;
    while (!streams_.empty()) {
        waits.clear();
        for (const stream& each : streams_) {
            waits.push_back({each.from.get(), POLLIN, 0});
        }
        ::poll(waits.data(), waits.size(), -1);
        for (std::size_t index = 0; index < waits.size(); ++index) {
            if (waits[index].revents != 0) {
                pass_on(streams_[index]);
            }
        }
        std::erase_if(streams_, [](const stream& each) { return !each.from; });
    }
}

}  // namespace millrace::run
