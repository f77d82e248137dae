#include <boost/asio/co_spawn.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/system/system_error.hpp>
#include <exception>
#include <utility>

#include "driver.hpp"

namespace millrace::bench {
namespace {

namespace asio = boost::asio;

/// Runs chains of operations on the calling thread until all have ended.
class asio_driver : public driver {
public:
    asio_driver(endpoint peer, asio::io_context& io) : peer_(std::move(peer)), io_(io) {}

    void stream(std::span<flow> flows) final {
        run(flows.front().lanes() * flows.size(), [&] {
            for (std::size_t number = 0; number < flows.front().lanes(); ++number) {
                for (flow& each : flows) {
                    start_lane(each, lane(number));
                }
            }
        });
    }

    void alternate(flow& first, flow& second, histogram* round_trips) final {
        run(1, [&] { start_alternating(first, second, round_trips); });
    }

protected:
    virtual void start_lane(flow& messages, lane at) = 0;
    virtual void start_alternating(flow& first, flow& second, histogram* round_trips) = 0;

    [[nodiscard]] const endpoint& peer() const { return peer_; }
    [[nodiscard]] asio::io_context& io() const { return io_; }

    void on_chain_ended(const std::exception_ptr& problem) {
        if (problem && !failure_) {
            failure_ = problem;
            peer_.abort();  // The other chains end too, and let go of their buffers.
        }
        // The library goes on polling from the executor for a while, which must not be timed.
        if (--chains_ == 0) {
            io_.stop();
        }
    }

private:
    template <class Start>
    void run(std::size_t chains, Start start_all) {
        chains_ = chains;
        io_.restart();
        const auto work = asio::make_work_guard(io_);
        start_all();
        io_.run();
        if (failure_) {
            std::rethrow_exception(std::exchange(failure_, nullptr));
        }
    }

    endpoint peer_;
    asio::io_context& io_;
    std::size_t chains_ = 0;
    std::exception_ptr failure_;
};

class callback_driver final : public asio_driver {
public:
    using asio_driver::asio_driver;

private:
    struct turn {
        flow* messages;
        lane at;
    };

    /// A lane of a stream, or with `waiting.messages` set, two flows that take turns.
    struct chain {
        callback_driver* owner;
        turn current;
        turn waiting;
        lap_timer timer;

        void operator()(const error_code& ec, const status& done) {
            try {
                if (ec) {
                    throw boost::system::system_error(ec);
                }
                current.messages->close(current.at, done);
            } catch (...) {
                owner->on_chain_ended(std::current_exception());
                return;
            }
            if (waiting.messages != nullptr) {
                if (current.at.message == waiting.at.message) {
                    timer.lap();
                }
                std::swap(current, waiting);
            }
            owner->go_on(*this);
        }
    };

    void go_on(const chain& next) {
        flow& messages = *next.current.messages;
        if (!messages.has_more(next.current.at)) {
            on_chain_ended(nullptr);
            return;
        }
        try {
            post_timer timer(messages);
            start(peer(), messages, next.current.at, chain(next));
            timer.stop();
        } catch (...) {
            on_chain_ended(std::current_exception());
        }
    }

    void start_lane(flow& messages, lane at) override {
        go_on({this, {&messages, at}, {nullptr, at}, lap_timer(nullptr)});
    }

    void start_alternating(flow& first, flow& second, histogram* round_trips) override {
        go_on({this, {&first, lane(0)}, {&second, lane(0)}, lap_timer(round_trips)});
    }
};

/// An awaitable starts only when it is awaited, so there is no post to time.
class coroutine_driver final : public asio_driver {
public:
    using asio_driver::asio_driver;

private:
    asio::awaitable<void> run_lane(flow* messages, lane at) {
        while (messages->has_more(at)) {
            const status done = co_await start(peer(), *messages, at, asio::use_awaitable);
            messages->close(at, done);
        }
    }

    asio::awaitable<void> take_turns(flow* first, flow* second, histogram* round_trips) {
        lane there(0);
        lane back(0);
        for (lap_timer timer(round_trips); first->has_more(there); timer.lap()) {
            status done = co_await start(peer(), *first, there, asio::use_awaitable);
            first->close(there, done);
            done = co_await start(peer(), *second, back, asio::use_awaitable);
            second->close(back, done);
        }
    }

    void spawn(asio::awaitable<void> chain) {
        asio::co_spawn(io(), std::move(chain),
                       [this](const std::exception_ptr& problem) { on_chain_ended(problem); });
    }

    void start_lane(flow& messages, lane at) override { spawn(run_lane(&messages, at)); }

    void start_alternating(flow& first, flow& second, histogram* round_trips) override {
        spawn(take_turns(&first, &second, round_trips));
    }
};

}  // namespace

std::unique_ptr<driver> make_callback_driver(endpoint peer, asio::io_context& io) {
    return std::make_unique<callback_driver>(std::move(peer), io);
}

std::unique_ptr<driver> make_coroutine_driver(endpoint peer, asio::io_context& io) {
    return std::make_unique<coroutine_driver>(std::move(peer), io);
}

}  // namespace millrace::bench
