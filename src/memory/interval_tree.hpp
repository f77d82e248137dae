#pragma once

#include <algorithm>
#include <cstdint>
#include <millrace/detail/segment.hpp>

#include "base/units.hpp"

namespace millrace::detail {

/// The addresses from `begin` up to, but not including, `end`.
struct interval {
    std::uintptr_t begin = 0;
    std::uintptr_t end = 0;

    static interval of(segment range) noexcept {
        const std::uintptr_t first = address_of(range.data);
        return {first, first + std::min<std::uintptr_t>(range.size, UINTPTR_MAX - first)};
    }

    [[nodiscard]] std::size_t size() const noexcept { return end - begin; }
    [[nodiscard]] segment bytes() const noexcept { return {pointer_to(begin), size()}; }

    [[nodiscard]] bool contains(interval other) const noexcept {
        return begin <= other.begin && other.end <= end;
    }

    [[nodiscard]] interval within(interval bounds) const noexcept {
        return {std::max(begin, bounds.begin), std::min(end, bounds.end)};
    }
};

inline constexpr interval all_addresses{0, UINTPTR_MAX};

/// A base that puts its object in one `interval_tree`. `span` must not change while it is there.
struct interval_node {
    interval span;
    std::uintptr_t furthest_end = 0;  ///< In this subtree.
    interval_node* left = nullptr;
    interval_node* right = nullptr;
    int height = 0;
};

/// An AVL tree of intervals that it does not own. They may overlap, and may be equal.
class interval_index {
public:
    [[nodiscard]] bool empty() const noexcept { return root_ == nullptr; }
    [[nodiscard]] int height() const noexcept { return empty() ? 0 : root_->height; }

    void insert(interval_node& node) noexcept;

    /// `node` is in this tree.
    void erase(interval_node& node) noexcept;

protected:
    interval_node* root_ = nullptr;
};

template <class T>
class interval_tree : public interval_index {
public:
    /// Some element that contains `range` and that `accept` takes, or null.
    template <class Accept>
    [[nodiscard]] T* containing(interval range, const Accept& accept) const {
        return search(root_, range.begin, range.end, accept);
    }

    /// Some element that shares an address with `range` and that `accept` takes, or null.
    template <class Accept>
    [[nodiscard]] T* overlapping(interval range, const Accept& accept) const {
        return range.size() == 0 ? nullptr : search(root_, range.end - 1, range.begin + 1, accept);
    }

private:
    template <class Accept>
    static T* search(interval_node* node, std::uintptr_t latest_begin, std::uintptr_t earliest_end,
                     const Accept& accept) {
        while (node != nullptr && node->furthest_end >= earliest_end) {
            if (node->span.begin > latest_begin) {
                node = node->left;
                continue;
            }
            if (node->span.end >= earliest_end && accept(static_cast<const T&>(*node))) {
                return static_cast<T*>(node);
            }
            // The left subtree matters only where intervals overlap, so this seldom recurses.
            if (node->left != nullptr && node->left->furthest_end >= earliest_end) {
                if (T* found = search(node->left, latest_begin, earliest_end, accept)) {
                    return found;
                }
            }
            node = node->right;
        }
        return nullptr;
    }
};

}  // namespace millrace::detail
