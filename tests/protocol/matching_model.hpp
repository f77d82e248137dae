#pragma once

#include <algorithm>
#include <list>
#include <millrace/match.hpp>

namespace millrace::test {

/// MPI's matching rule, as two lists that are searched from the front. `Send` has `tag`, `over`,
/// `announced` and `partner`; `Receive` has `tags`, `over` (null for any) and `partner`.
template <class Send, class Receive>
class matching_model {
public:
    void arrive(Send& send) {
        const auto found = std::ranges::find_if(
            posted_, [&](const Receive* each) { return accepts(*each, send); });
        if (found == posted_.end()) {
            unmatched_.push_back(&send);
        } else {
            pair(send, **found);
            posted_.erase(found);
        }
    }

    [[nodiscard]] Send* peek(const Receive& receive) const {
        const auto found = std::ranges::find_if(
            unmatched_, [&](const Send* each) { return accepts(receive, *each); });
        return found != unmatched_.end() ? *found : nullptr;
    }

    /// If nothing matches, it waits only if `may_wait`.
    void post(Receive& receive, bool may_wait) {
        if (Send* send = peek(receive)) {
            pair(*send, receive);
            unmatched_.remove(send);
        } else if (may_wait) {
            posted_.push_back(&receive);
        }
    }

    template <class Predicate>
    void withdraw_receives(Predicate chosen) {
        posted_.remove_if([&](const Receive* each) { return chosen(*each); });
    }

    template <class Predicate>
    void withdraw_messages(Predicate chosen) {
        unmatched_.remove_if([&](const Send* each) { return chosen(*each); });
    }

    [[nodiscard]] bool is_posted(const Receive& receive) const {
        return std::ranges::find(posted_, &receive) != posted_.end();
    }
    [[nodiscard]] bool is_unmatched(const Send& send) const {
        return std::ranges::find(unmatched_, &send) != unmatched_.end();
    }
    [[nodiscard]] std::size_t unmatched() const noexcept { return unmatched_.size(); }

private:
    static bool accepts(const Receive& receive, const Send& send) {
        return (receive.over == nullptr || receive.over == send.over) &&
               (send.tag & receive.tags.mask) == (receive.tags.tag & receive.tags.mask);
    }

    static void pair(Send& send, Receive& receive) {
        send.partner = &receive;
        receive.partner = &send;
    }

    std::list<Receive*> posted_;
    std::list<Send*> unmatched_;
};

}  // namespace millrace::test
