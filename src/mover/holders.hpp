#pragma once

#include <cstdint>
#include <map>
#include <set>

namespace millrace::detail {

class lane;

/// Which lanes' peers have been given each of some things, so that the end of one thing costs
/// nothing for the lanes that never saw it.
class holders {
public:
    void add(std::uint64_t id, lane& holder) {
        by_lane_[&holder].insert(id);
        by_id_[id].insert(&holder);
    }

    /// Forgets the thing, and returns who held it.
    std::set<lane*> take(std::uint64_t id) noexcept {
        const auto found = by_id_.extract(id);
        if (!found) {
            return {};
        }
        for (lane* holder : found.mapped()) {
            by_lane_.find(holder)->second.erase(id);
        }
        return std::move(found.mapped());
    }

    void forget(lane& holder) noexcept {
        if (const auto found = by_lane_.extract(&holder)) {
            for (const std::uint64_t id : found.mapped()) {
                if (const auto others = by_id_.find(id); others != by_id_.end()) {
                    others->second.erase(&holder);
                }
            }
        }
    }

private:
    std::map<std::uint64_t, std::set<lane*>> by_id_;
    std::map<lane*, std::set<std::uint64_t>> by_lane_;
};

}  // namespace millrace::detail
