#include "memory/interval_tree.hpp"

namespace millrace::detail {
namespace {

using node = interval_node;

int height_of(const node* tree) noexcept {
    return tree != nullptr ? tree->height : 0;
}

std::uintptr_t furthest_end_of(const node* tree) noexcept {
    return tree != nullptr ? tree->furthest_end : 0;
}

// The nodes' own addresses break ties, so that `erase` finds one among equals by descending.
bool precedes(const node& a, const node& b) noexcept {
    return a.span.begin != b.span.begin ? a.span.begin < b.span.begin
                                        : address_of(&a) < address_of(&b);
}

node* refresh(node* tree) noexcept {
    tree->height = 1 + std::max(height_of(tree->left), height_of(tree->right));
    tree->furthest_end =
        std::max({tree->span.end, furthest_end_of(tree->left), furthest_end_of(tree->right)});
    return tree;
}

using side = node* node::*;

/// Makes the child on side `up` the root.
node* rotate(node* tree, side up, side down) noexcept {
    node* child = tree->*up;
    tree->*up = child->*down;
    child->*down = refresh(tree);
    return refresh(child);
}

node* balance(node* tree) noexcept {
    const int lean = height_of(tree->left) - height_of(tree->right);
    if (lean >= -1 && lean <= 1) {
        return refresh(tree);
    }
    const side heavy = lean > 0 ? &node::left : &node::right;
    const side light = lean > 0 ? &node::right : &node::left;
    node*& child = tree->*heavy;
    if (height_of(child->*light) > height_of(child->*heavy)) {
        child = rotate(child, light, heavy);
    }
    return rotate(tree, heavy, light);
}

node* with(node* tree, node& added) noexcept {
    if (tree == nullptr) {
        added.left = added.right = nullptr;
        return refresh(&added);
    }
    node*& child = precedes(added, *tree) ? tree->left : tree->right;
    child = with(child, added);
    return balance(tree);
}

node* without(node* tree, const node& removed) noexcept {
    if (tree != &removed) {
        node*& child = precedes(removed, *tree) ? tree->left : tree->right;
        child = without(child, removed);
        return balance(tree);
    }
    if (tree->right == nullptr) {
        return tree->left;
    }
    node* successor = tree->right;
    while (successor->left != nullptr) {
        successor = successor->left;
    }
    successor->right = without(tree->right, *successor);
    successor->left = tree->left;
    return balance(successor);
}

}  // namespace

void interval_index::insert(interval_node& node) noexcept {
    root_ = with(root_, node);
}

void interval_index::erase(interval_node& node) noexcept {
    root_ = without(root_, node);
}

}  // namespace millrace::detail
