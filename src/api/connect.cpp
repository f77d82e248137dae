#include <millrace/context.hpp>

#include "api/core.hpp"

namespace millrace {
namespace detail {
namespace {

/// A pending connect. The progress thread's callback shares it, and the engine guards it.
class connect_operation final : public pending, public core_client {
public:
    connect_operation(operation& result, core& in, engine& held) noexcept
        : pending(result), core_(in), engine_(held) {}

    void begin(std::shared_ptr<connect_operation> self, const std::string& address,
               time_point deadline) {
        engine_.completions().begin(*this, deadline);
        try {
            task_ = core_.connect(
                address, core_.limits.key, engine_.own_greeting(),
                [self](const error_code& ec, established made) {
                    const driver::session held(self->core_.drive);
                    self->on_connected(ec, std::move(made));
                },
                core_.limits.wait_for_listener);
        } catch (...) {
            engine_.completions().forget(of());
            throw;
        }
        core_.clients.push_back(*this);
        self_ = std::move(self);
    }

    void cancel(const error_code& why) noexcept override {
        core_.end_task(task_, false);
        finish(why);
    }

    void on_shutdown() noexcept override { finish(operation_aborted()); }

private:
    void on_connected(const error_code& ec, established made) noexcept {
        if (!self_) {
            return;
        }
        try {
            if (!ec) {
                connection& opened = engine_.open();
                opened.attach(std::move(made.carrier), made.own, made.peer,
                              std::move(made.remote_address));
                opened.in().admit();
                of().object = &opened;
            }
            finish(ec);
        } catch (const std::bad_alloc&) {
            finish(error::out_of_resources);
        }
    }

    void finish(const error_code& ec) noexcept {
        unlink();
        engine_.completions().complete(of(), ec);
        self_.reset();
    }

    core& core_;
    engine& engine_;
    core::task_id task_{};
    std::shared_ptr<connect_operation> self_;  ///< Until it completes.
};

}  // namespace

void start_connect::operator()(mailbox& state, operation& done, const std::string& address,
                               const transfer_options& how) const {
    core& in = *state.owner();
    in.start(done, how, [&](engine& held, const conditions& terms) {
        if (held.refusal()) {
            held.completions().complete(done, held.refusal());
        } else {
            const auto operation = std::make_shared<connect_operation>(done, in, held);
            operation->begin(operation, address, terms.deadline);
        }
    });
}

}  // namespace detail

endpoint context::connect(std::string_view address, const transfer_options& how) const {
    return async_connect(address, how, use_request).wait();
}

endpoint context::connect(std::string_view address, const transfer_options& how,
                          error_code& ec) const {
    return detail::block_on([&] { return async_connect(address, how, use_request); }, ec);
}

endpoint context::connect(std::string_view address, error_code& ec) const {
    return connect(address, {}, ec);
}

}  // namespace millrace
