#pragma once

#include <boost/asio/async_result.hpp>
#include <boost/asio/deferred.hpp>
#include <concepts>
#include <memory>
#include <millrace/detail/buffers.hpp>
#include <millrace/detail/handler_operation.hpp>
#include <millrace/request.hpp>
#include <new>
#include <tuple>
#include <type_traits>
#include <utility>

namespace millrace::detail {

/// Keeps options, a bare timeout or an `error_code` from being taken for the completion token.
template <class T>
concept token =
    !std::same_as<std::remove_cvref_t<T>, transfer_options> &&
    !std::same_as<std::remove_cvref_t<T>, error_code> && !std::convertible_to<T, time_limit>;

using default_token = boost::asio::deferred_t;

template <class Result>
struct signature_of {
    using type = void(error_code, Result);
};

template <>
struct signature_of<void> {
    using type = void(error_code);
};

/// False for a plain function object that cannot be called with the operation's results. Any other
/// token is Asio's to judge.
template <class Token, class Result>
constexpr bool could_take() noexcept {
    using traits = boost::asio::async_result<Token, typename signature_of<Result>::type>;
    if constexpr (!requires {
                      requires std::same_as<typename traits::completion_handler_type, Token>;
                  }) {
        return true;
    } else if constexpr (std::is_void_v<Result>) {
        return std::is_invocable_v<Token, const error_code&>;
    } else {
        return std::is_invocable_v<Token, const error_code&, Result>;
    }
}

// `Start` is a stateless function object: Start{}(state, operation, arguments...) starts it,
// and throws only before the engine has seen it.

template <class Result, class Start, class State, class... Args>
basic_request<Result> start_request(State* state, const Args&... args) {
    std::unique_ptr<request_state<Result>> done(new request_state<Result>);  // Not zeroed first.
    if (state == nullptr) {
        reject_empty_handle(*done);
    } else {
        Start{}(*state, *done, args...);
        // Most small sends have completed by now, and spare the cost of sharing the core.
        if (request_state<Result>::yields_handle || !done->done() || done->gathered) {
            done->owner = state->owner();
        }
    }
    basic_request<Result> started;
    request_access::state(started) = done.release();
    return started;
}

/// The Asio initiation of every operation.
template <class Result, class Start, class State>
struct initiation {
    using executor_type = boost::asio::any_io_executor;

    std::shared_ptr<State> state;

    [[nodiscard]] executor_type get_executor() const noexcept { return executor_of(state.get()); }

    template <class... Args>
    basic_request<Result> operator()(use_request_t /*token*/, const Args&... args) const& {
        return start_request<Result, Start>(state.get(), args...);
    }

    template <class Handler, class... Args>
    void operator()(Handler handler, const Args&... args) const& {
        initiation{state}(std::move(handler), args...);
    }

    template <class Handler, class... Args>
        requires(!std::same_as<Handler, use_request_t>)
    void operator()(Handler handler, const Args&... args) && {
        // Once started, the handler may run on another thread and destroy what owns `this`.
        const std::shared_ptr<State> held = std::move(state);
        auto made = handler_operation<Result, Handler>::make(std::move(handler));
        handler_registry* const batch = made->batch(held.get());
        if constexpr (requires { Start::on_the_spot(*held, made->result, args...); }) {
            if (batch != nullptr && held && Start::on_the_spot(*held, made->result, args...)) {
                make_ready(*batch, *made.release());
                poll_from_executor(held->owner());
                return;
            }
        }
        made->enlist(held.get(), batch);
        auto* const done = made.release();
        if (!held) {
            reject_empty_handle(*done);
            return;
        }
        try {
            Start{}(*held, *done, args...);
        } catch (const std::bad_alloc&) {
            done->error = error::out_of_resources;
            done->deliver(*done);
        }
        poll_from_executor(held->owner());
    }
};

template <class Result, class Start, class State, class Token, class... Args>
auto launch(const std::shared_ptr<State>& state, Token&& token, const Args&... args) {
    if constexpr (std::is_same_v<std::remove_cvref_t<Token>, use_request_t>) {
        return start_request<Result, Start>(state.get(), args...);
    } else if constexpr (!could_take<std::decay_t<Token>, Result>()) {
        static_assert(
            sizeof(State*) == 0,
            "millrace: the handler must take (millrace::error_code, RESULT), where RESULT is a "
            "status, an endpoint or a message; for a close it takes the error_code alone");
    } else {
        return boost::asio::async_initiate<Token, typename signature_of<Result>::type>(
            initiation<Result, Start, State>{state}, token, args...);
    }
}

struct start_send {
    template <class Buffers>
    void operator()(channel& through, operation& done, int rank, std::uint64_t tag,
                    const Buffers& data, const transfer_options& how) const {
        with_segments(data, [&](auto list) { through.send(done, rank, tag, list, how); });
    }

    template <std::convertible_to<boost::asio::const_buffer> Buffer>
    static bool on_the_spot(channel& through, status& result, int rank, std::uint64_t tag,
                            const Buffer& data, const transfer_options& how) noexcept {
        return !how.synchronous && !how.stream && how.memory == memory_hint::unknown &&
               through.try_send(rank, tag, to_segment(data), &result);
    }
};

struct start_receive {
    template <class Buffers>
    void operator()(source& from, operation& done, int rank, match tags, const Buffers& room,
                    const transfer_options& how) const {
        with_segments(room, [&](auto list) { from.receive(done, rank, tags, list, how); });
    }
};

struct start_probe {
    void operator()(mailbox& from, operation& done, int rank, match tags,
                    const transfer_options& how) const {
        from.probe(done, rank, tags, how);
    }
};

}  // namespace millrace::detail

/// Lets a deferred operation be completed with `use_request`.
template <class... Results>
class boost::asio::async_result<millrace::use_request_t,
                                void(boost::system::error_code, Results...)> {
public:
    using return_type =
        millrace::basic_request<std::tuple_element_t<0, std::tuple<Results..., void>>>;

    template <class Initiation, class... Args>
    static return_type initiate(Initiation&& initiation, millrace::use_request_t token,
                                Args&&... args) {
        return std::forward<Initiation>(initiation)(token, std::forward<Args>(args)...);
    }
};
