#include "cuda/watcher.hpp"

#include <pthread.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <list>
#include <mutex>
#include <thread>

#include "base/blocked_signals.hpp"

namespace millrace::detail::cuda {
namespace {

using namespace std::chrono_literals;
using clock = std::chrono::steady_clock;

class watcher {
public:
    /// Never destroyed, since a context may be a static that outlives it.
    static watcher& instance() {
        static auto* const only = new watcher;
        return *only;
    }

    bool add(const void* owner, std::function<bool()> done) {
        const std::scoped_lock lock(mutex_);
        if (exiting_) {
            return false;
        }
        if (!thread_.joinable()) {
            start();
        }
        watches_.push_back({owner, std::move(done)});
        newest_ = clock::now();
        changed_.notify_one();
        return true;
    }

    void remove(const void* owner) {
        const std::scoped_lock lock(mutex_);
        watches_.remove_if([owner](const entry& watch) { return watch.owner == owner; });
    }

private:
    struct entry {
        const void* owner;
        std::function<bool()> done;
    };

    void start() {
        const blocked_signals inherited;
        thread_ = std::thread([this] { run(); });
        // The driver is initialised by now, so this runs before its own handlers take it down.
        (void)std::atexit([] { instance().stop(); });
    }

    void stop() {
        if (getpid() != process_) {
            return;  // A forked child has no such thread.
        }
        {
            const std::scoped_lock lock(mutex_);
            exiting_ = true;
        }
        changed_.notify_one();
        thread_.join();
    }

    void run() {
        pthread_setname_np(pthread_self(), "millrace-cuda");
        prctl(PR_SET_TIMERSLACK, 1000);  // Nanoseconds. By default a 10 us wait takes 60.
        std::unique_lock lock(mutex_);
        while (!exiting_) {
            if (watches_.empty()) {
                changed_.wait(lock);
            } else {
                // Late by an eighth of the wait so far, at most.
                const clock::duration waited = clock::now() - newest_;
                changed_.wait_for(lock, std::clamp<clock::duration>(waited / 8, 10us, 1ms));
            }
            watches_.remove_if([](const entry& watch) { return watch.done(); });
        }
    }

    const pid_t process_ = getpid();
    std::mutex mutex_;
    std::condition_variable changed_;
    std::list<entry> watches_;
    clock::time_point newest_;
    bool exiting_ = false;
    std::thread thread_;
};

}  // namespace

bool watch(const void* owner, std::function<bool()> done) noexcept {
    try {
        return watcher::instance().add(owner, std::move(done));
    } catch (const std::exception&) {
        return false;
    }
}

void unwatch(const void* owner) noexcept {
    watcher::instance().remove(owner);
}

}  // namespace millrace::detail::cuda
