#include <millrace/context.hpp>
#include <thread>

#include "api/executor_link.hpp"
#include "api/listener.hpp"
#include "api/process_exit.hpp"
#include "api/routed.hpp"
#include "base/log.hpp"

namespace millrace {
namespace detail {
namespace {

/// Receives from any endpoint.
class context_state final : public routed_mailbox<context_state, mailbox> {
public:
    using routed_mailbox::routed_mailbox;

    static selector select(engine& held, int /*rank*/, match tags) noexcept {
        held.left_behind().on_context_receive();
        return {key_for(0, match_key::any_source, tags)};
    }
};

/// Keeps a range in the explicit tier while a `registration` or an `allocation` lives.
class declaration {
public:
    explicit declaration(std::shared_ptr<core> in) noexcept : owner_(std::move(in)) {}
    declaration(const declaration&) = delete;
    declaration& operator=(const declaration&) = delete;

    ~declaration() {
        if (range && !owner_->inherited()) {
            owner_->cache.retract(*range);
            if (gpu_copies_in_place(range->memory.kind)) {
                await_unmapping();
            }
        }
    }

private:
    /// CUDA forbids freeing memory that another process has mapped. A silent one is waited for
    /// until the peer timeout ends its connection.
    void await_unmapping() const noexcept {
        try {
            const auto all = driver::session(owner_->drive)->moving().exporter().withdraw(*range);
            if (!owner_->thread.is_current()) {
                std::ranges::for_each(all, &std::shared_future<void>::wait);
            }
        } catch (const std::bad_alloc&) {
            log(log_level::warning, "out of memory: a peer may still map what is being freed");
        }
    }

    std::shared_ptr<core> owner_;

public:
    std::shared_ptr<const declared_range> range;
};

/// Keeps a core for ever, where its destructor could not join its thread.
void leak(const std::shared_ptr<core>& owner) noexcept {
    // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): that is the purpose.
    static_cast<void>(new (std::nothrow) std::shared_ptr<core>(owner));
}

void shut_down(const std::shared_ptr<core>& owner) noexcept {
    if (owner->inherited()) {
        leak(owner);
    } else if (!owner->thread.is_current()) {
        owner->shut_down();
    } else {
        // A handler that owned the context was refused by its executor, and destroyed here.
        try {
            std::thread([owner] { owner->shut_down(); }).detach();
        } catch (const std::exception&) {
            leak(owner);
        }
    }
}

/// Runs `call` on the core, turning an empty context and a lack of memory into codes.
template <class Result, class Call>
Result with_core(const std::shared_ptr<mailbox>& state, error_code& ec, Call call) {
    ec = {};
    try {
        if (state && !state->owner()->inherited()) {
            return call(state->owner());
        }
        ec = state ? core::inheritance()
                   : make_error(error::invalid_argument, "the context has been moved from");
    } catch (const std::bad_alloc&) {
        ec = error::out_of_resources;
    }
    return {};
}

}  // namespace
}  // namespace detail

using core_pointer = std::shared_ptr<detail::core>;

context::context() : context(options{}) {}

context::context(const options& settings) : context(executor_type{}, settings) {}

context::context(executor_type executor, const options& settings) {
    auto owner = std::make_shared<detail::core>(settings);
    detail::executor_link::attach(owner, std::move(executor));
    detail::deliver_at_exit(owner);
    state_ = std::make_shared<detail::context_state>(std::move(owner));
}

context& context::operator=(context&& other) noexcept {
    context old(std::move(other));
    state_.swap(old.state_);
    return *this;
}

context::~context() {
    if (state_) {
        detail::shut_down(state_->owner());
    }
}

listener context::listen(std::string_view address) const {
    return detail::or_throw([&](error_code& ec) { return listen(address, ec); });
}

listener context::listen(std::string_view address, error_code& ec) const {
    return detail::with_core<listener>(state_, ec, [&](const core_pointer& owner) {
        listener made;
        made.state_ = detail::open_listener(owner, address, ec);
        return made;
    });
}

std::optional<endpoint> context::find(endpoint_id id) const {
    detail::operation found;
    if (state_ && !state_->owner()->inherited()) {
        const detail::driver::session held(state_->owner()->drive);
        detail::connection* peer = held->find(id);
        // A communicator's connections are its own.
        if (peer != nullptr && peer->held() && peer->in().admitted() && !peer->in_group()) {
            peer->add_handle();
            found.object = peer;
        }
    }
    if (found.object == nullptr) {
        return std::nullopt;
    }
    return detail::result_of<endpoint>::take(found, state_->owner());
}

registration context::register_memory(boost::asio::const_buffer range) const {
    return detail::or_throw([&](error_code& ec) { return register_memory(range, ec); });
}

registration context::register_memory(boost::asio::const_buffer range, error_code& ec) const {
    return detail::with_core<registration>(state_, ec, [&](const core_pointer& owner) {
        auto made = std::make_shared<detail::declaration>(owner);
        const detail::segment bytes = detail::to_segment(range);
        const detail::buffer_list checked({&bytes, 1}, memory_hint::unknown, owner->gpu,
                                          owner->cache, ec);
        if (!ec && checked.size() != 0) {
            made->range = owner->cache.declare(bytes, nullptr, true, ec);
        }
        return ec ? registration{} : registration(std::move(made));
    });
}

allocation context::allocate(std::size_t size) const {
    return detail::or_throw([&](error_code& ec) { return allocate(size, ec); });
}

allocation context::allocate(std::size_t size, error_code& ec) const {
    return detail::with_core<allocation>(state_, ec, [&](const core_pointer& owner) {
        auto made = std::make_shared<detail::declaration>(owner);
        made->range = owner->blocks().allocate(size, ec);
        std::byte* data = made->range ? made->range->range.data : nullptr;
        return data != nullptr ? allocation(std::move(made), data, size) : allocation{};
    });
}

void context::invalidate(boost::asio::const_buffer range) const noexcept {
    if (state_) {
        detail::registration_cache::invalidate(detail::to_segment(range));
    }
}

statistics context::statistics() const {
    millrace::statistics all;
    if (state_ && !state_->owner()->inherited()) {
        detail::core& owner = *state_->owner();
        detail::driver::session(owner.drive)->report(all);
        owner.cache.report(all);
        all.fallbacks = owner.fallbacks.list();
    }
    return all;
}

}  // namespace millrace
