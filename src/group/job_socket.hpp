#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

/// What a rank and `millrace-run` say to each other, in lines, over an abstract Unix socket.
///
/// The rank sends `RANK CARD`. The answer is `all_here` and then every card, or one line that says
/// what went wrong. The rank keeps the socket open for as long as it is in the job.
namespace millrace::detail::job_socket {

inline constexpr const char* variable = "MILLRACE_JOB_SOCKET";
inline constexpr std::string_view all_here = "ok";

/// Starts a line, with how long the rank has waited, that makes the meeting fail.
inline constexpr char gives_up = '?';

/// Starts a line with a rank that has died, so that this one is not blamed for failing.
inline constexpr char saw_death = '!';

inline bool send_all(int socket, std::string_view text) noexcept {
    while (!text.empty()) {
        const ssize_t sent = ::send(socket, text.data(), text.size(), MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR) {
            return false;
        }
        text.remove_prefix(sent < 0 ? 0 : sent);
    }
    return true;
}

/// What has come from the other end, line by line.
class line_reader {
public:
    /// Takes what `socket` has now. False once the other end has gone, or if a line has no end.
    bool receive(int socket) {
        std::array<char, longest_line> chunk{};
        const ssize_t size = ::recv(socket, chunk.data(), chunk.size(), MSG_DONTWAIT);
        if (size <= 0) {
            return size < 0 && errno == EAGAIN;
        }
        unread_.append(chunk.data(), size);
        return unread_.size() < longest_line || unread_.find('\n') != std::string::npos;
    }

    std::optional<std::string> next() {
        const std::size_t end = unread_.find('\n');
        if (end == std::string::npos) {
            return std::nullopt;
        }
        std::string line = unread_.substr(0, end);
        unread_.erase(0, end + 1);
        return line;
    }

private:
    static constexpr std::size_t longest_line = 4096;

    std::string unread_;
};

}  // namespace millrace::detail::job_socket
