#pragma once

#include <map>
#include <vector>

#include "base/blocks.hpp"
#include "protocol/arrival.hpp"
#include "protocol/operation.hpp"

namespace millrace::detail {

/// The receives that wait for a message. Finding one costs a lookup for each distinct kind of
/// wildcard in use, however many receives there are.
class posted_receives {
public:
    /// The earliest receive that accepts a message with this key.
    [[nodiscard]] receive_operation* find(const match_key& sent) const noexcept {
        receive_operation* earliest = nullptr;
        for (const pattern& kind : patterns_) {
            receive_operation* found =
                table_.front({kind.any_source ? match_key::any_source : sent.source,
                              sent.tag & kind.mask, kind.mask, sent.space});
            if (found != nullptr && (earliest == nullptr || found->sequence < earliest->sequence)) {
                earliest = found;
            }
        }
        return earliest;
    }

    /// If this throws, nothing has changed.
    void add(receive_operation& receive) {
        auto kind = pattern_of(receive.key());
        if (kind == patterns_.end()) {
            kind = patterns_.insert(
                kind, {receive.key().mask, 0, receive.key().source == match_key::any_source});
        }
        table_.push_back(receive);
        ++kind->users;
        receive.sequence = next_sequence_++;
    }

    void remove(receive_operation& receive) noexcept {
        table_.remove(receive);
        if (const auto kind = pattern_of(receive.key()); --kind->users == 0) {
            *kind = patterns_.back();
            patterns_.pop_back();
        }
    }

private:
    struct pattern {
        std::uint64_t mask;
        std::size_t users;
        bool any_source;
    };

    std::vector<pattern>::iterator pattern_of(const match_key& key) noexcept {
        auto kind = patterns_.begin();
        while (
            kind != patterns_.end() &&
            (kind->mask != key.mask || kind->any_source != (key.source == match_key::any_source))) {
            ++kind;
        }
        return kind;
    }

    fifo_table<receive_operation> table_;
    std::vector<pattern> patterns_;
    std::uint64_t next_sequence_ = 0;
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
