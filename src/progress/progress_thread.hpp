#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

namespace boost::asio {
class io_context;
}

namespace millrace::detail {

class driver;
class event_set;

/// The thread that runs an `io_context` over the links' gate, the tick, the timers and every
/// handshake. It runs no handler of the application's, and takes no signal.
class progress_thread {
public:
    /// @throws boost::system::system_error if descriptors or threads have run out.
    progress_thread(driver& drives, event_set& events);
    progress_thread(const progress_thread&) = delete;
    progress_thread& operator=(const progress_thread&) = delete;
    ~progress_thread();

    /// For work that is running on the thread.
    [[nodiscard]] boost::asio::io_context& io() const noexcept;

    /// Queues `work` for the thread. False once it has been stopped.
    bool post(std::function<void()> work);

    /// The same, but waits for it and passes on what it throws. Never with the engine held.
    bool call(const std::function<void()>& work);

    /// Has the thread drive now, because no caller is going to.
    void hand_over() noexcept;

    [[nodiscard]] bool is_current() const noexcept { return std::this_thread::get_id() == id_; }

    /// Runs what is queued, ends the thread and closes its descriptors.
    void stop() noexcept;

private:
    class loop;

    driver& driver_;
    std::unique_ptr<loop> loop_;
    std::mutex mutex_;
    bool stopped_ = false;
    std::atomic<bool> handing_over_{false};
    std::thread thread_;
    std::thread::id id_;
};

}  // namespace millrace::detail
