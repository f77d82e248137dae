#pragma once

#include <vector>

#include "protocol/pending_receive.hpp"

namespace millrace::detail {

/// The receives that wait for a message.
///
/// Most messages match the oldest receive, so receives start in a plain queue. One that a message
/// passes over moves to a hash table, where finding it costs a lookup for each distinct kind of
/// wildcard in use, however many receives there are.
class posted_receives {
public:
    /// The earliest receive that accepts a message with this key.
    [[nodiscard]] pending_receive* find(const match_key& sent) {
        if (patterns_.empty() && !fresh_.empty() && fresh_.front().key().accepts(sent)) {
            return &fresh_.front();
        }
        return search(sent);
    }

    /// Whether any has been posted that no message has passed over.
    [[nodiscard]] bool expects_more() const noexcept { return !fresh_.empty(); }

    void add(pending_receive& receive) noexcept { fresh_.push_back(receive); }

    void remove(pending_receive& receive) noexcept {
        if (receive.sequence() == 0) {
            decltype(fresh_)::remove(receive);
        } else {
            unindex(receive);
        }
    }

private:
    struct pattern {
        std::uint64_t mask;
        std::size_t users;
        bool any_source;
    };

    pending_receive* search(const match_key& sent);
    void index_oldest();
    void unindex(pending_receive& receive) noexcept;
    std::vector<pattern>::iterator pattern_of(const match_key& key) noexcept;

    intrusive_list<pending_receive, same_key> fresh_;  ///< All newer than those in the table.
    fifo_table<pending_receive> table_;
    std::vector<pattern> patterns_;
    std::uint64_t next_sequence_ = 1;
};

}  // namespace millrace::detail
