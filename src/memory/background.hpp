#pragma once

#include <future>
#include <list>
#include <mutex>

#include "base/blocked_signals.hpp"

namespace millrace::detail {

/// Runs jobs that take too long for a thread that must answer peers, each on a thread of its own.
/// Thread-safe.
class background {
public:
    /// False if the job will not run.
    template <class Job>
    bool start(Job job) noexcept {
        const std::scoped_lock lock(mutex_);
        running_.remove_if([](const std::future<void>& each) {
            return each.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
        });
        try {
            if (!finished_) {
                const blocked_signals inherited;
                running_.push_back(std::async(std::launch::async, std::move(job)));
            }
            return !finished_;
        } catch (const std::exception&) {
            return false;
        }
    }

    /// Waits for the jobs, and starts no more.
    void finish() noexcept {
        std::list<std::future<void>> last;
        const std::scoped_lock lock(mutex_);
        finished_ = true;
        last.swap(running_);
    }

private:
    std::mutex mutex_;
    std::list<std::future<void>> running_;
    bool finished_ = false;
};

}  // namespace millrace::detail
