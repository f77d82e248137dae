#pragma once

#include <map>
#include <vector>

#include "base/blocks.hpp"
#include "protocol/arrival.hpp"
#include "protocol/operation.hpp"

namespace millrace::detail {

/// The receives that wait for a message.
///
/// Most messages match the oldest receive, so receives start in a plain queue. One that a message
/// passes over moves to a hash table, where finding it costs a lookup for each distinct kind of
/// wildcard in use, however many receives there are.
class posted_receives {
public:
    /// The earliest receive that accepts a message with this key.
    [[nodiscard]] receive_operation* find(const match_key& sent) {
        if (patterns_.empty() && !fresh_.empty() && fresh_.front().key().accepts(sent)) {
            return &fresh_.front();
        }
        return search(sent);
    }

    void add(receive_operation& receive) noexcept { fresh_.push_back(receive); }

    void remove(receive_operation& receive) noexcept {
        if (receive.sequence == 0) {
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

    receive_operation* search(const match_key& sent);
    void index_oldest();
    void unindex(receive_operation& receive) noexcept;
    std::vector<pattern>::iterator pattern_of(const match_key& key) noexcept;

    intrusive_list<receive_operation, same_key> fresh_;  ///< All newer than those in the table.
    fifo_table<receive_operation> table_;
    std::vector<pattern> patterns_;
    std::uint64_t next_sequence_ = 1;
};

/// The messages that wait for a receive. An exact tag costs one lookup for each sender that could
/// supply it; a mask scans a sender's messages in order.
class unmatched_messages {
public:
    /// The earliest message that a receive with this key accepts.
    [[nodiscard]] arrival* find(const match_key& wanted) noexcept {
        return count_ == 0 ? nullptr : search(wanted);
    }

    /// If this throws, nothing has changed.
    void add(arrival& message);
    void remove(arrival& message) noexcept;

    [[nodiscard]] std::size_t size() const noexcept { return count_; }

    /// Any message that waits in `space`.
    [[nodiscard]] arrival* any_in(std::uint32_t space) noexcept;

    /// The first few different tags of the sender that has waited longest, over `from` unless null.
    [[nodiscard]] std::vector<std::uint64_t> oldest_tags(const connection* from);

    /// Takes out and destroys every message that came over `from`, or every one at all if null.
    void drop(const connection* from) noexcept;

private:
    using lane = intrusive_list<arrival, same_sender>;
    using sender = std::pair<std::uint32_t, std::uint64_t>;  ///< Space and source.

    arrival* search(const match_key& wanted) noexcept;
    arrival* search(lane& from, match_key wanted) const noexcept;

    fifo_table<arrival> table_;
    std::map<sender, lane, std::less<>, block_allocator<std::pair<const sender, lane>>> lanes_;
    std::size_t count_ = 0;
    std::uint32_t next_sequence_ = 0;
};

}  // namespace millrace::detail
