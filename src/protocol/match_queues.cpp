#include "protocol/match_queues.hpp"

#include <algorithm>

#include "protocol/connection.hpp"

namespace millrace::detail {
namespace {

/// The sequence may wrap, which at worst reorders different senders.
bool came_before(const arrival& one, const arrival& other) noexcept {
    return static_cast<std::int32_t>(one.sequence - other.sequence) < 0;
}

}  // namespace

receive_operation* posted_receives::search(const match_key& sent) {
    receive_operation* earliest = nullptr;
    for (const pattern& kind : patterns_) {
        receive_operation* found =
            table_.front({kind.any_source ? match_key::any_source : sent.source,
                          sent.tag & kind.mask, kind.mask, sent.space});
        if (found != nullptr && (earliest == nullptr || found->sequence < earliest->sequence)) {
            earliest = found;
        }
    }
    while (earliest == nullptr && !fresh_.empty()) {
        if (fresh_.front().key().accepts(sent)) {
            return &fresh_.front();
        }
        index_oldest();
    }
    return earliest;
}

void posted_receives::index_oldest() {
    // Whatever can throw comes before the receive leaves the queue.
    table_.make_room();
    const match_key& key = fresh_.front().key();
    auto kind = pattern_of(key);
    if (kind == patterns_.end()) {
        kind = patterns_.insert(kind, {key.mask, 0, key.source == match_key::any_source});
    }
    ++kind->users;
    receive_operation& oldest = fresh_.pop_front();
    oldest.sequence = next_sequence_++;
    table_.push_back(oldest);
}

void posted_receives::unindex(receive_operation& receive) noexcept {
    table_.remove(receive);
    if (const auto kind = pattern_of(receive.key()); --kind->users == 0) {
        *kind = patterns_.back();
        patterns_.pop_back();
    }
}

auto posted_receives::pattern_of(const match_key& key) noexcept -> std::vector<pattern>::iterator {
    return std::ranges::find_if(patterns_, [&key](const pattern& kind) {
        return kind.mask == key.mask && kind.any_source == (key.source == match_key::any_source);
    });
}

void unmatched_messages::add(arrival& message) {
    const match_key key = message.key();
    table_.make_room();
    lane& from = lanes_[{key.space, key.source}];
    table_.push_back(message);
    from.push_back(message);
    message.sequence = next_sequence_++;
    ++count_;
}

void unmatched_messages::remove(arrival& message) noexcept {
    table_.remove(message);
    const list_hook<same_sender>& place = message;
    const bool last = place.next() == place.previous();
    lane::remove(message);
    if (last) {
        const match_key key = message.key();
        lanes_.erase({key.space, key.source});
    }
    --count_;
}

arrival* unmatched_messages::any_in(std::uint32_t space) noexcept {
    const auto first = lanes_.lower_bound(sender{space, 0});
    return first != lanes_.end() && first->first.first == space ? &first->second.front() : nullptr;
}

std::vector<std::uint64_t> unmatched_messages::oldest_tags(const connection* from) {
    constexpr std::size_t most = 4;
    lane* oldest = nullptr;
    for (auto& [who, messages] : lanes_) {
        if ((from == nullptr || &messages.front().from == from) &&
            (oldest == nullptr || came_before(messages.front(), oldest->front()))) {
            oldest = &messages;
        }
    }
    std::vector<std::uint64_t> tags;
    if (oldest != nullptr) {
        for (auto each = oldest->begin(); each != oldest->end() && tags.size() < most; ++each) {
            if (std::ranges::find(tags, (*each).to.tag) == tags.end()) {
                tags.push_back((*each).to.tag);
            }
        }
    }
    return tags;
}

void unmatched_messages::drop(const connection* from) noexcept {
    lane doomed;
    // An endpoint has one lane, but a rank has one in each communicator.
    const auto [first, last] =
        from != nullptr && from->peer_rank() < 0
            ? lanes_.equal_range(sender{0, static_cast<std::uint64_t>(from->id())})
            : std::pair(lanes_.begin(), lanes_.end());
    for (auto each = first; each != last;) {
        for (arrival& message : each->second) {
            if (from == nullptr || &message.from == from) {
                table_.remove(message);
                lane::remove(message);
                doomed.push_back(message);
                --count_;
            }
        }
        each = each->second.empty() ? lanes_.erase(each) : std::next(each);
    }
    while (!doomed.empty()) {
        const arrival::pointer gone(&doomed.pop_front());
    }
}

arrival* unmatched_messages::search(const match_key& wanted) noexcept {
    if (wanted.source != match_key::any_source) {
        if (wanted.mask == match_key{}.mask) {
            return table_.front(wanted);
        }
        const auto from = lanes_.find(sender{wanted.space, wanted.source});
        return from == lanes_.end() ? nullptr : search(from->second, wanted);
    }
    arrival* earliest = nullptr;
    for (auto from = lanes_.lower_bound(sender{wanted.space, 0});
         from != lanes_.end() && from->first.first == wanted.space; ++from) {
        arrival* found =
            search(from->second, {from->first.second, wanted.tag, wanted.mask, wanted.space});
        if (found != nullptr && (earliest == nullptr || came_before(*found, *earliest))) {
            earliest = found;
        }
    }
    return earliest;
}

arrival* unmatched_messages::search(lane& from, match_key wanted) const noexcept {
    if (wanted.mask == match_key{}.mask) {
        return table_.front(wanted);
    }
    for (arrival& message : from) {
        if ((message.to.tag & wanted.mask) == wanted.tag) {
            return &message;
        }
    }
    return nullptr;
}

}  // namespace millrace::detail
