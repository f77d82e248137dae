#include <poll.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "base/unforked_fd.hpp"
#include "group/job_socket.hpp"
#include "group/launcher.hpp"

namespace millrace::detail {
namespace {

using namespace std::chrono_literals;

/// How long `millrace-run` has to say who is missing.
constexpr auto time_to_answer = 10s;

class run_launcher final : public launcher {
public:
    explicit run_launcher(const settings& limits) : limits_(limits) {}

    std::vector<std::string> exchange(const std::string& card, error_code& ec) override {
        job_socket::send_all(socket_.get(), concat(rank, ' ', card, '\n'));
        if (!await_input(startup_deadline(limits_))) {
            job_socket::send_all(
                socket_.get(),
                concat(job_socket::gives_up, format_duration(limits_.startup_timeout), '\n'));
        }
        if (const std::string verdict = read_line(ec); !ec && verdict != job_socket::all_here) {
            ec = make_error(error::startup_failed, verdict);
        }
        std::vector<std::string> cards;
        while (!ec && std::ssize(cards) < size) {
            cards.push_back(read_line(ec));
        }
        return cards;
    }

    void note_death(int dead) noexcept override {
        std::array<char, 16> line{job_socket::saw_death};
        char* const end = std::to_chars(&line[1], &line.back(), dead).ptr;
        *end = '\n';
        if (connected_) {
            ::send(socket_.get(), line.data(), end + 1 - line.data(), MSG_NOSIGNAL | MSG_DONTWAIT);
        }
    }

    error_code convene() override {
        socket_ = unforked_fd([] { return ::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0); });
        sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
        const auto length = static_cast<socklen_t>(
            offsetof(sockaddr_un, sun_path) + 1 +
            variable(job_socket::variable).copy(&address.sun_path[1], sizeof address.sun_path - 1));
        while (!socket_ ||
               ::connect(socket_.get(), reinterpret_cast<sockaddr*>(&address), length) != 0) {
            if (errno != EINTR) {
                return system_failure(error::startup_failed,
                                      "reaching the millrace-run that MILLRACE_JOB_SOCKET names",
                                      errno);
            }
        }
        connected_ = true;
        return {};
    }

private:
    [[nodiscard]] bool await_input(time_point deadline) const {
        for (auto now = time_point::clock::now(); now < deadline; now = time_point::clock::now()) {
            const auto left = std::chrono::ceil<std::chrono::milliseconds>(
                std::min<time_point::duration>(deadline - now, 1h));
            pollfd wait{socket_.get(), POLLIN, 0};
            if (::poll(&wait, 1, static_cast<int>(left.count())) > 0) {
                return true;
            }
        }
        return false;
    }

    std::string read_line(error_code& ec) {
        for (;;) {
            if (const auto line = lines_.next()) {
                return *line;
            }
            if (!await_input(core::deadline_after(time_to_answer)) ||
                !lines_.receive(socket_.get())) {
                ec = make_error(error::startup_failed, "millrace-run did not answer rank ", rank,
                                ": it has ended, or belongs to another user");
                return {};
            }
        }
    }

    const settings& limits_;
    unforked_fd socket_;
    std::atomic<bool> connected_{false};
    job_socket::line_reader lines_;
};

}  // namespace

std::unique_ptr<launcher> join_millrace_run(const settings& limits, error_code& ec) {
    auto made = std::make_unique<run_launcher>(limits);
    made->size = number_in("MILLRACE_SIZE", 1, wire::envelope::most_members, ec);
    if (made->size == 1) {
        return nullptr;
    }
    made->rank = number_in("MILLRACE_RANK", 0, made->size - 1, ec);
    made->one_host = true;
    made->makes_key = true;
    return made;
}

}  // namespace millrace::detail
