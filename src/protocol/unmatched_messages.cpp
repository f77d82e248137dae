#include "protocol/unmatched_messages.hpp"

namespace millrace::detail {
namespace {

/// A scan this short beats an index.
constexpr std::size_t short_scan = 8;

/// Indexing a message costs about as much as passing it this many times.
constexpr std::size_t scans_per_index = 8;

constexpr std::size_t most_indexes = 16;

}  // namespace

auto unmatched_messages::order::place_of(const arrival* message) const noexcept -> place {
    const match_key key = message->key();
    return {key.space, any_source ? match_key::any_source : key.source, key.tag & mask,
            message->sequence()};
}

void unmatched_messages::add(arrival& message) noexcept {
    message.on_queued(next_sequence_++);
    all_.push_back(message);
    ++count_;
    try {
        for (index& each : indexes_) {
            each.insert(each.end(), &message);
        }
    } catch (const std::bad_alloc&) {
        indexes_.clear();
    }
}

void unmatched_messages::remove(arrival& message) noexcept {
    MILLRACE_ASSERT(decltype(all_)::holds(message));
    decltype(all_)::remove(message);
    if (--count_ == 0) {
        scanned_ = 0;
        indexes_.clear();
    }
    for (index& each : indexes_) {
        each.erase(each.find(&message));
    }
}

arrival* unmatched_messages::search(const match_key& wanted) noexcept {
    const order kind{wanted.mask, wanted.source == match_key::any_source};
    const auto sorted =
        std::ranges::find_if(indexes_, [&](const index& each) { return each.key_comp() == kind; });
    if (sorted == indexes_.end()) {
        return scan(wanted, kind);
    }
    indexes_.splice(indexes_.begin(), indexes_, sorted);
    const auto first =
        sorted->lower_bound(order::place{wanted.space, wanted.source, wanted.tag, 0});
    return first != sorted->end() && wanted.accepts((*first)->key()) ? *first : nullptr;
}

arrival* unmatched_messages::scan(const match_key& wanted, order kind) noexcept {
    arrival* found = nullptr;
    std::size_t passed = 0;
    for (arrival& each : all_) {
        if (wanted.accepts(each.key())) {
            found = &each;
            break;
        }
        ++passed;
    }
    scanned_ += passed > short_scan ? passed : 0;
    if (passed > short_scan && scanned_ > scans_per_index * count_) {
        build_index(kind);
    }
    return found;
}

void unmatched_messages::build_index(order kind) noexcept {
    scanned_ = 0;
    try {
        index made(kind);
        for (arrival& each : all_) {
            made.insert(made.end(), &each);
        }
        indexes_.push_front(std::move(made));
    } catch (const std::bad_alloc&) {
        return;  // Scanning is only slower.
    }
    if (indexes_.size() > most_indexes) {
        indexes_.pop_back();
    }
}

}  // namespace millrace::detail
