#include "progress/progress_thread.hpp"

#include <pthread.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <future>

#include "base/blocked_signals.hpp"
#include "base/log.hpp"
#include "progress/driver.hpp"

namespace millrace::detail {

namespace asio = boost::asio;

class progress_thread::loop {
public:
    loop(driver& drives, event_set& events)
        : driver_(drives),
          gate_(io, events.gate()),
          tick_(io, drives.tick().descriptor()),
          flush_(io, drives.flush_timer().descriptor()) {
        whenever_ready(gate_, [this] { drive(); });
        whenever_ready(tick_, [this] {
            if (driver_.tick().expired() && !driver_.callers_drive()) {
                drive();
            }
        });
        whenever_ready(flush_, [this] {
            if (driver_.flush_timer().expired()) {
                driver_.on_flush_due();
            }
        });
    }

    void run() noexcept {
        while (!io.stopped()) {
            try {
                io.run();
            } catch (const std::exception& failure) {
                log(log_level::error, "on the progress thread: ", failure.what());
            }
        }
    }

    void drive() noexcept {
        try {
            if (!resuming_) {
                follow(driver_.take_over());
            }
        } catch (const std::exception&) {
            wake_at_ = never;
            driver_.stand_back();  // Out of memory: try again on the tick.
        }
    }

    void follow(const driver::stint& result) {
        if (result.unfinished) {
            asio::post(io, [this] {
                resuming_ = false;
                drive();
            });
            resuming_ = true;
        } else if (std::exchange(wake_at_, result.wake_at) != result.wake_at) {
            set_timer();
        }
    }

    asio::io_context io{1};

private:
    /// Watches a descriptor that it does not own.
    struct borrowed : asio::posix::stream_descriptor {
        using asio::posix::stream_descriptor::stream_descriptor;
        borrowed(const borrowed&) = delete;
        borrowed& operator=(const borrowed&) = delete;
        ~borrowed() { release(); }
    };

    template <class Action>
    static void whenever_ready(borrowed& source, Action action) {
        source.async_wait(borrowed::wait_read, [&source, action](const error_code& ec) {
            if (!ec) {
                action();
                whenever_ready(source, action);
            }
        });
    }

    void set_timer() {
        if (wake_at_ == never) {
            timer_.cancel();
            return;
        }
        timer_.expires_at(wake_at_);
        timer_.async_wait([this](const error_code& ec) {
            if (!ec) {
                wake_at_ = never;
                drive();
            }
        });
    }

    driver& driver_;
    borrowed gate_;
    borrowed tick_;
    borrowed flush_;
    asio::steady_timer timer_{io};
    time_point wake_at_ = never;
    bool resuming_ = false;
};

progress_thread::progress_thread(driver& drives, event_set& events) : driver_(drives) {
    int cause = 0;
    try {
        const blocked_signals inherited;
        loop_ = std::make_unique<loop>(drives, events);
        thread_ = std::thread([this] { loop_->run(); });
    } catch (const boost::system::system_error& failure) {
        cause = failure.code().value();
    } catch (const std::system_error& failure) {
        cause = failure.code().value();
    } catch (const std::bad_alloc&) {
        cause = ENOMEM;
    }
    if (!thread_.joinable()) {
        throw boost::system::system_error(
            system_failure(error::out_of_resources, "cannot start the progress thread", cause));
    }
    id_ = thread_.get_id();
    pthread_setname_np(thread_.native_handle(), "millrace");
}

progress_thread::~progress_thread() {
    stop();
}

asio::io_context& progress_thread::io() const noexcept {
    return loop_->io;
}

bool progress_thread::post(std::function<void()> work) {
    const std::scoped_lock lock(mutex_);
    if (!stopped_) {
        asio::post(loop_->io, std::move(work));
    }
    return !stopped_;
}

bool progress_thread::call(const std::function<void()>& work) {
    const auto task = std::make_shared<std::packaged_task<void()>>(work);
    std::future<void> finished = task->get_future();
    if (is_current()) {
        (*task)();
    } else if (!post([task] { (*task)(); })) {
        return false;
    }
    finished.get();
    return true;
}

void progress_thread::hand_over() noexcept {
    if (handing_over_.exchange(true)) {
        return;
    }
    try {
        post([this] {
            handing_over_ = false;
            loop_->drive();
        });
    } catch (const std::exception&) {
        handing_over_ = false;  // The tick gets there.
    }
}

void progress_thread::stop() noexcept {
    {
        const std::scoped_lock lock(mutex_);
        if (std::exchange(stopped_, true)) {
            return;
        }
        try {
            asio::post(loop_->io, [this] { loop_->io.stop(); });
        } catch (const std::exception&) {
            loop_->io.stop();
        }
    }
    thread_.join();
    loop_.reset();
    driver_.retire_timers();
}

}  // namespace millrace::detail
