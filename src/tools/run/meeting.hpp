#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "failure.hpp"
#include "group/job_socket.hpp"

namespace millrace::run {

/// Where the ranks swap addresses: the other end of `group/job_socket.hpp`. It also learns in which
/// order they leave.
class meeting {
public:
    explicit meeting(int ranks);

    [[nodiscard]] const std::string& name() const noexcept { return name_; }

    /// Readable when `serve` has something to do.
    [[nodiscard]] int descriptor() const noexcept { return events_.get(); }
    void serve();

    /// The rank's process has ended, in the way that `how` says.
    void on_exit(int rank, const std::string& how);

    /// Of several ranks that failed together, the one with the lowest of these began it. The order
    /// of their exits would not tell, since a process lets go of its peers before it ends.
    [[nodiscard]] std::pair<bool, int> innocence(int rank) const noexcept {
        return {members_[rank].saw_death, members_[rank].left_at};
    }

    /// The first rank that another said had died.
    [[nodiscard]] std::optional<int> first_death() const noexcept { return first_death_; }

private:
    struct visitor {
        unique_fd socket;
        detail::job_socket::line_reader lines;
        int rank = -1;
    };

    struct member {
        int waiting_on = -1;  ///< Its socket, from its card until the answer.
        std::string card;
        bool saw_death = false;
        int left_at = 0;
    };

    void watch(int socket);
    void admit();
    bool hear(visitor& from);
    bool on_line(visitor& from, const std::string& line);
    bool on_card(visitor& from, const std::string& line);
    void on_leaving(const visitor& who);
    void answer_all(const std::string& text);

    unique_fd events_;
    unique_fd listener_;
    std::string name_;
    std::map<int, visitor> visitors_;
    std::vector<member> members_;
    std::string hopeless_;  ///< Why the ranks can never all meet again.
    int departures_ = 0;
    std::optional<int> first_death_;
};

}  // namespace millrace::run
