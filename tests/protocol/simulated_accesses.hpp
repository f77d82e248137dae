#pragma once

#include <list>

#include "protocol/simulated_node.hpp"
#include "protocol/simulation.hpp"

namespace millrace::test {

/// The reads and writes of a simulation. Each has a grant of its own, so what its pool must hold is
/// known at every moment.
class simulated_accesses {
public:
    simulated_accesses(dice& chance, verdict& judge, coverage& seen) noexcept
        : chance_(chance), judge_(judge), seen_(seen) {}

    /// Grants, starts, stops or revokes something. `exotic` allows device and shared memory.
    void act(port& side, detail::time_point now, bool exotic);

    void check_nothing_is_stuck() const;
    void on_shutdown() noexcept { shutting_down_ = true; }

    /// After the shutdown.
    void finish();
    void clear() noexcept { stories_.clear(); }

private:
    struct story {
        port* side = nullptr;  ///< The one that reads or writes.
        std::uint64_t grant = 0;
        permission way{};
        bool mistaken = false;
        bool started = false;
        bool revoking = false;
        std::size_t block_size = 0;
        std::vector<std::uint32_t> theirs;
        std::vector<std::uint32_t> ours;
        planned pool;    ///< The operation is its revocation.
        planned access;  ///< Its buffer has as many blocks as the pool.
    };

    void grant(port& side, bool exotic);
    void start(story& it, detail::time_point now);
    void on_accessed(story& it);
    detail::segment make_memory(planned& owner, node& at, std::size_t size, bool exotic);
    [[nodiscard]] bool troubled(const port& side) const;

    dice& chance_;
    verdict& judge_;
    coverage& seen_;
    std::list<story> stories_;
    bool shutting_down_ = false;
};

}  // namespace millrace::test
