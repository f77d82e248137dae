#include "api/process_exit.hpp"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "api/core.hpp"
#include "base/log.hpp"

namespace millrace::detail {
namespace {

/// Guarded by `process_mutex`, and never destroyed.
constinit std::vector<std::weak_ptr<core>>* exit_users = nullptr;

std::vector<std::shared_ptr<core>> living_exit_users() {
    std::vector<std::shared_ptr<core>> found;
    const std::scoped_lock lock(process_mutex());
    found.reserve(exit_users->size());
    for (const std::weak_ptr<core>& each : *exit_users) {
        found.push_back(each.lock());
    }
    return found;
}

// It runs twice. As an exit handler it comes while the objects from before the first context, such
// as a log sink's, still exist. As a destructor it comes after whatever their destructors send.
[[gnu::destructor]] void deliver_all() noexcept try {
    if (exit_users == nullptr) {
        return;
    }
    std::vector<std::shared_ptr<core>> waiting = living_exit_users();
    std::erase_if(waiting, [](const auto& each) { return !each || each->inherited(); });
    std::ranges::for_each(waiting, &core::start_delivery);
    std::ranges::for_each(waiting, &core::await_delivery);
} catch (const std::bad_alloc&) {
    write_log(log_level::warning, "out of memory at exit: completed sends may not be delivered");
}

}  // namespace

void deliver_at_exit(const std::shared_ptr<core>& user) {
    [[maybe_unused]] static const bool handled = [] {
        exit_users = new std::vector<std::weak_ptr<core>>;
        return std::atexit(deliver_all) == 0 && std::at_quick_exit(deliver_all) == 0;
    }();
    const std::scoped_lock lock(process_mutex());
    std::erase_if(*exit_users, [](const std::weak_ptr<core>& each) { return each.expired(); });
    exit_users->push_back(user);
}

}  // namespace millrace::detail
