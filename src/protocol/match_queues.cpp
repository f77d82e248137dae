#include "protocol/match_queues.hpp"

namespace millrace::detail {

void unmatched_messages::add(arrival& message) {
    const match_key key = message.key();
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

void unmatched_messages::drop(const connection* from) noexcept {
    lane doomed;
    for (auto each = lanes_.begin(); each != lanes_.end();) {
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
        // The sequence may wrap, which at worst reorders different senders.
        if (found != nullptr &&
            (earliest == nullptr ||
             static_cast<std::int32_t>(found->sequence - earliest->sequence) < 0)) {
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
