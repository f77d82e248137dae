#include "memory/declarations.hpp"

namespace millrace::detail {
namespace {

constexpr auto any_declaration = [](const declaration&) { return true; };

}  // namespace

void declaration_set::add(const std::shared_ptr<declaration>& declared) noexcept {
    const std::scoped_lock lock(mutex_);
    if (closed_ || declared->span.size() == 0) {
        declared->retracted = true;
        return;
    }
    declared->self = declared;
    tree_.insert(*declared);
    empty_ = false;
    ++version_;
}

std::shared_ptr<declaration> declaration_set::remove(const declared_range& declared) noexcept {
    const std::scoped_lock lock(mutex_);
    declaration* found = tree_.containing(
        interval::of(declared.range), [&](const declaration& each) { return &each == &declared; });
    if (found == nullptr) {
        return nullptr;
    }
    tree_.erase(*found);
    empty_ = tree_.empty();
    found->retracted = true;
    return std::move(found->self);
}

void declaration_set::close() noexcept {
    const auto next = [this] {
        const std::scoped_lock lock(mutex_);
        closed_ = true;
        const declaration* found = tree_.overlapping(all_addresses, any_declaration);
        return found != nullptr ? found->self : nullptr;
    };
    while (const std::shared_ptr<declaration> declared = next()) {
        remove(*declared);
    }
}

std::shared_ptr<declaration> declaration_set::containing(interval range) const noexcept {
    if (empty_) {
        return nullptr;
    }
    const std::scoped_lock lock(mutex_);
    const declaration* found = tree_.containing(range, any_declaration);
    return found != nullptr ? found->self : nullptr;
}

interval declaration_set::clear_around(interval range) const noexcept {
    const std::scoped_lock lock(mutex_);
    if (tree_.empty()) {
        return all_addresses;
    }
    for (const std::size_t grain : {64 * gib, 2 * mib, 4 * kib}) {
        const interval around{round_down(range.begin, grain), round_up(range.end, grain)};
        if (tree_.overlapping(around, any_declaration) == nullptr) {
            return around;
        }
    }
    return {};
}

std::vector<std::shared_ptr<declaration>> declaration_set::eager() const {
    std::vector<std::shared_ptr<declaration>> all;
    const std::scoped_lock lock(mutex_);
    static_cast<void>(tree_.overlapping(all_addresses, [&](const declaration& each) {
        if (each.eager) {
            all.push_back(each.self);
        }
        return false;
    }));
    return all;
}

}  // namespace millrace::detail
