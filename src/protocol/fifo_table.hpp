#pragma once

#include <cstdint>
#include <vector>

#include "base/intrusive_list.hpp"
#include "protocol/match_key.hpp"

namespace millrace::detail {

struct same_key;

/// A queue for each key, of objects with a `key()` that it does not own. Each queue is a ring of
/// its members, and only its oldest takes a slot, so a flood of one key slows no other.
template <class T>
class fifo_table {
    using hook = list_hook<same_key>;

public:
    [[nodiscard]] T* front(const match_key& key) const noexcept { return slots_[slot_of(key)]; }

    /// Comes before each `push_back`.
    void make_room() {
        if (2 * used_ >= slots_.size()) {
            resize(2 * slots_.size());
        }
    }

    void push_back(T& element) noexcept {
        T*& oldest = slots_[slot_of(element.key())];
        if (oldest == nullptr) {
            oldest = &element;
            ++used_;
        } else {
            static_cast<hook&>(element).link_before(*oldest);
        }
    }

    void remove(T& element) noexcept {
        const std::size_t slot = slot_of(element.key());
        hook& ring = element;
        if (!ring.linked()) {
            vacate(slot);
        } else if (slots_[slot] == &element) {
            slots_[slot] = static_cast<T*>(ring.next());
        }
        ring.unlink();
    }

private:
    [[nodiscard]] std::size_t slot_of(const match_key& key) const noexcept {
        const std::size_t wrap = slots_.size() - 1;
        std::size_t slot = key.hash() & wrap;
        while (slots_[slot] != nullptr && slots_[slot]->key() != key) {
            slot = (slot + 1) & wrap;
        }
        return slot;
    }

    /// Shifts back the entries that had probed past the hole.
    void vacate(std::size_t hole) noexcept {
        const std::size_t wrap = slots_.size() - 1;
        for (std::size_t at = (hole + 1) & wrap; slots_[at] != nullptr; at = (at + 1) & wrap) {
            if (((at - slots_[at]->key().hash()) & wrap) >= ((at - hole) & wrap)) {
                slots_[hole] = slots_[at];
                hole = at;
            }
        }
        slots_[hole] = nullptr;
        --used_;
    }

    void resize(std::size_t size) {
        std::vector<T*> old(size);
        old.swap(slots_);
        for (T* oldest : old) {
            if (oldest != nullptr) {
                slots_[slot_of(oldest->key())] = oldest;
            }
        }
    }

    std::vector<T*> slots_ = std::vector<T*>(1024);
    std::size_t used_ = 0;
};

}  // namespace millrace::detail
