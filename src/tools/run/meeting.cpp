#include "meeting.hpp"

#include <sys/epoll.h>

#include <algorithm>
#include <sstream>

#include "group/absence.hpp"

namespace millrace::run {

namespace job_socket = detail::job_socket;

meeting::meeting(int ranks)
    : events_(checked(::epoll_create1(EPOLL_CLOEXEC), "make an epoll set")),
      listener_(checked(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
                        "make a socket")),
      members_(ranks) {
    // With no name given, the kernel picks an abstract one, which leaves no file behind.
    sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
    auto* const generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    checked(::bind(listener_.get(), generic, sizeof address.sun_family), "name a socket");
    checked(::getsockname(listener_.get(), generic, &size), "name a socket");
    checked(::listen(listener_.get(), SOMAXCONN), "listen");
    name_ = &address.sun_path[1];
    watch(listener_.get());
}

void meeting::watch(int socket) {
    epoll_event wanted{.events = EPOLLIN, .data = {.fd = socket}};
    checked(::epoll_ctl(events_.get(), EPOLL_CTL_ADD, socket, &wanted), "watch a socket");
}

void meeting::serve() {
    // epoll gives sockets in the order in which they became ready.
    epoll_event ready{};
    while (::epoll_wait(events_.get(), &ready, 1, 0) == 1) {
        const int socket = ready.data.fd;
        if (socket == listener_.get()) {
            admit();
        } else if (visitor& from = visitors_.at(socket); !hear(from)) {
            on_leaving(from);
            visitors_.erase(socket);
        }
    }
}

void meeting::admit() {
    const int accepted = ::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC);
    if (accepted < 0 && (errno == EAGAIN || errno == ECONNABORTED)) {
        return;
    }
    unique_fd socket(checked(accepted, "accept a rank"));
    ucred peer{};
    socklen_t size = sizeof peer;
    // An abstract socket has no permissions of its own.
    if (::getsockopt(accepted, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 ||
        (peer.uid != ::geteuid() && peer.uid != 0)) {
        return;
    }
    const timeval patience{.tv_sec = 10, .tv_usec = 0};
    ::setsockopt(accepted, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    watch(accepted);
    visitors_[accepted].socket = std::move(socket);
}

bool meeting::hear(visitor& from) {
    if (!from.lines.receive(from.socket.get())) {
        return false;
    }
    while (const auto line = from.lines.next()) {
        if (!on_line(from, *line)) {
            return false;
        }
    }
    return true;
}

bool meeting::on_line(visitor& from, const std::string& line) {
    if (from.rank < 0) {
        return on_card(from, line);
    }
    if (line.starts_with(job_socket::saw_death)) {
        members_[from.rank].saw_death = true;
        if (int dead = 0; !first_death_ && std::istringstream(line.substr(1)) >> dead) {
            first_death_ = dead;
        }
    } else if (line.starts_with(job_socket::gives_up) &&
               members_[from.rank].waiting_on == from.socket.get()) {
        std::vector<int> absent;
        for (int rank = 0; rank < std::ssize(members_); ++rank) {
            if (members_[rank].waiting_on < 0) {
                absent.push_back(rank);
            }
        }
        answer_all(detail::absence_of(absent, line.substr(1)));
    }
    return true;
}

bool meeting::on_card(visitor& from, const std::string& line) {
    std::istringstream words(line);
    int rank = -1;
    std::string card;
    std::getline(words >> rank >> std::ws, card);
    if (rank < 0 || rank >= std::ssize(members_) || members_[rank].waiting_on >= 0) {
        job_socket::send_all(from.socket.get(),
                             concat("millrace-run started ", members_.size(),
                                    " ranks and has no vacancy for a rank ", rank, '\n'));
        return false;
    }
    from.rank = rank;
    members_[rank] = {
        .waiting_on = from.socket.get(), .card = card, .saw_death = !hopeless_.empty()};
    if (!hopeless_.empty()) {
        answer_all(hopeless_);
    } else if (std::ranges::all_of(members_, [](const member& m) { return m.waiting_on >= 0; })) {
        std::string cards(job_socket::all_here);
        for (const member& each : members_) {
            cards += '\n' + each.card;
        }
        answer_all(cards);
    }
    return true;
}

void meeting::on_leaving(const visitor& who) {
    if (who.rank >= 0) {
        member& gone = members_[who.rank];
        if (gone.waiting_on == who.socket.get()) {
            gone.waiting_on = -1;
        }
        if (gone.waiting_on < 0) {
            gone.left_at = ++departures_;
        }
    }
}

void meeting::on_exit(int rank, const std::string& how) {
    serve();
    if (members_[rank].left_at == 0) {
        members_[rank].left_at = ++departures_;
    }
    if (hopeless_.empty()) {
        hopeless_ = concat("rank ", rank, ' ', how, " before the ranks had met");
        answer_all(hopeless_);
    }
}

void meeting::answer_all(const std::string& text) {
    const std::string lines = text + '\n';
    for (member& each : members_) {
        if (each.waiting_on >= 0) {
            job_socket::send_all(std::exchange(each.waiting_on, -1), lines);
        }
    }
}

}  // namespace millrace::run
