#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "base/waker.hpp"

namespace millrace::detail {

/// Collects the ids of things that peers must be told have died. They die on any thread, and
/// perhaps after this.
class release_queue {
    struct shared_state {
        std::mutex mutex;
        waker* wake = nullptr;
        std::size_t alive = 0;
        std::vector<std::uint64_t> dead;  ///< Always has room for all that are alive.
    };

public:
    explicit release_queue(waker& wake) : state_(std::make_shared<shared_state>()) {
        state_->wake = &wake;
    }
    release_queue(const release_queue&) = delete;
    release_queue& operator=(const release_queue&) = delete;

    ~release_queue() {
        const std::scoped_lock lock(state_->mutex);
        state_->wake = nullptr;
    }

    /// Shares `thing`, and reports `id` once the result and its copies are gone. Null if `most` are
    /// alive or unreported already.
    template <class T>
    std::shared_ptr<T> follow(const std::shared_ptr<T>& thing, std::uint64_t id, std::size_t most) {
        {
            const std::scoped_lock lock(state_->mutex);
            const std::size_t all = state_->alive + state_->dead.size();
            if (all >= most) {
                return nullptr;
            }
            if (all == state_->dead.capacity()) {
                state_->dead.reserve(2 * all + 1);
            }
            ++state_->alive;
        }
        return {thing.get(), [kept = state_, inner = thing, id](T* /*dying*/) mutable {
                    inner.reset();
                    const std::scoped_lock lock(kept->mutex);
                    --kept->alive;
                    kept->dead.push_back(id);
                    if (kept->wake != nullptr) {
                        kept->wake->wake();
                    }
                }};
    }

    /// The ids of those that have died since this was last asked.
    std::vector<std::uint64_t> take() noexcept {
        try {
            const std::scoped_lock lock(state_->mutex);
            std::vector<std::uint64_t> taken = state_->dead;
            state_->dead.clear();
            return taken;
        } catch (const std::exception&) {
            return {};  // They are still there next time.
        }
    }

private:
    std::shared_ptr<shared_state> state_;
};

}  // namespace millrace::detail
