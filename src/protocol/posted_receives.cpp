#include "protocol/posted_receives.hpp"

#include <algorithm>

namespace millrace::detail {

pending_receive* posted_receives::search(const match_key& sent) {
    pending_receive* earliest = nullptr;
    for (const pattern& kind : patterns_) {
        pending_receive* found =
            table_.front({kind.any_source ? match_key::any_source : sent.source,
                          sent.tag & kind.mask, kind.mask, sent.space});
        if (found != nullptr && (earliest == nullptr || found->sequence() < earliest->sequence())) {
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
    pending_receive& oldest = fresh_.pop_front();
    oldest.on_indexed(next_sequence_++);
    table_.push_back(oldest);
}

void posted_receives::unindex(pending_receive& receive) noexcept {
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

}  // namespace millrace::detail
