#include "mover/local_access.hpp"

#include <map>
#include <mutex>

namespace millrace::detail::local_access {
namespace {

struct state {
    std::size_t readers = 0;
    waker* closed_by = nullptr;
};

struct registry {
    std::mutex mutex;
    std::map<std::uint64_t, state> open_keys;
    std::uint64_t next_key = 1;
};

/// Never destroyed, since a context may be a static that outlives it.
registry& all() {
    static auto* const only = new registry;
    return *only;
}

}  // namespace

std::uint64_t open() {
    const std::scoped_lock lock(all().mutex);
    return all().open_keys.try_emplace(all().next_key++).first->first;
}

std::shared_ptr<void> read(std::uint64_t key) {
    std::unique_lock lock(all().mutex);
    const auto found = all().open_keys.find(key);
    if (found == all().open_keys.end() || found->second.closed_by != nullptr) {
        return nullptr;
    }
    ++found->second.readers;
    lock.unlock();
    return {&found->second, [](state* opened) {
                const std::scoped_lock leaving(all().mutex);
                if (--opened->readers == 0 && opened->closed_by != nullptr) {
                    opened->closed_by->wake();
                }
            }};
}

bool close(std::uint64_t key, waker& wake) noexcept {
    const std::scoped_lock lock(all().mutex);
    const auto found = all().open_keys.find(key);
    found->second.closed_by = &wake;
    const bool unread = found->second.readers == 0;
    if (unread) {
        all().open_keys.erase(found);
    }
    return unread;
}

}  // namespace millrace::detail::local_access
