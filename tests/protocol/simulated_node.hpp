#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "protocol/engine.hpp"
#include "protocol/matching_model.hpp"
#include "protocol/simulated_link.hpp"
#include "protocol/stepped_device.hpp"

namespace millrace::test {

struct node;
struct planned_send;
struct planned_receive;

/// One side of a connection.
struct port {
    node* at = nullptr;
    port* other = nullptr;
    simulated_link::cable* cable = nullptr;
    std::size_t side = 0;
    detail::connection* engine_side = nullptr;

    std::deque<planned_send*> expected;  ///< Started at the other side, and not yet seen here.
    std::deque<planned_send*> early;     ///< Seen before the endpoint was accepted.
    bool admitted = false;
    bool ended = false;    ///< No more messages will come.
    bool closing = false;  ///< This side asked to close.
    bool faulted = false;  ///< The simulation broke it.
};

/// An operation, and its buffer, which is cut into parts that lie apart in one allocation.
struct planned : detail::completion {
    std::vector<std::byte> heap;
    std::shared_ptr<const detail::declared_range> declared;
    std::vector<detail::segment> parts;
    std::size_t size = 0;

    node* at = nullptr;
    port* over = nullptr;  ///< The receiving side.
    bool stream_done = true;
    bool cancelled = false;
    detail::time_point due = detail::never;
    int completions = 0;
    std::function<void()> on_completion;
};

struct planned_send : planned {
    std::uint64_t tag = 0;
    std::uint8_t serial = 0;
    bool synchronous = false;
    bool announced = false;
    std::uint32_t id = 0;
    planned_receive* partner = nullptr;
};

struct planned_receive : planned {
    match tags = any_tag;
    bool probes = false;
    bool discards = false;  ///< It is then a probe too.
    planned_send* partner = nullptr;
};

/// An engine, driven as the progress layer drives one, and what it is checked against.
struct node final : detail::waker, detail::link_watcher {
    node(detail::settings chosen, dice& chance)
        : limits(std::move(chosen)),
          gpu(chance),
          nic(std::make_shared<simulated_nic>(chance, chance.one_in(2))) {
        cache.add_domain(nic);
    }

    void wake() noexcept override { woken = true; }
    error_code watch(detail::connection& /*armed*/) noexcept override { return {}; }
    void forget(detail::connection& /*ending*/) noexcept override {}

    /// What follows every use of the engine. Registrations are left for later.
    void release() {
        engine.settle();
        for (detail::completion* done = engine.completions.take(); done != nullptr;) {
            auto& finished = static_cast<planned&>(*std::exchange(done, done->next));
            ++finished.completions;
            finished.on_completion();
        }
        while (detail::transfer* asking = engine.take_registration()) {
            registering.push_back(asking);
        }
        cache.collect();
    }

    detail::settings limits;
    detail::fallback_log fallbacks;
    stepped_device gpu;
    std::shared_ptr<simulated_nic> nic;
    bool woken = false;
    detail::registration_cache cache{limits, &gpu, fallbacks, *this};
    detail::engine engine{limits, &gpu, cache, fallbacks, *this, *this};

    std::deque<detail::transfer*> registering;
    std::vector<port*> ports;
    matching_model<planned_send, planned_receive> model;
};

}  // namespace millrace::test
