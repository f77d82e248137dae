#pragma once

#include <chrono>
#include <list>
#include <map>
#include <vector>

#include "cuda/copier.hpp"
#include "cuda/gpu.hpp"

namespace millrace::detail::cuda {

/// One copier's waits for the application's streams. Each call appends the jobs that have ended.
///
/// No copy of the library's is queued behind such a wait: streams share hardware queues, so that
/// would hold up other copies. The host watches an event instead.
class stream_waits {
public:
    using finished_jobs = std::vector<finished_job>;

    void await_stream(CUstream stream, std::optional<int> ordinal, device_job& job,
                      finished_jobs& finished);
    bool await_plain_copies(int ordinal, device_job& job, finished_jobs& finished);
    void abandon(device_job& job, finished_jobs& finished) noexcept;

    void poll(finished_jobs& finished);
    [[nodiscard]] bool needs_polling() const noexcept;

private:
    using clock = std::chrono::steady_clock;

    struct wait {
        device_job* job = nullptr;
        event reached;
        clock::time_point deadline;
    };

    /// These end in order.
    using waits = std::list<wait>;

    /// A context, and a stream's handle or else the thread whose own default stream it is.
    using stream_name = std::pair<CUcontext, const void*>;

    /// The event of the wait that `start` takes next.
    event& next_event();
    void start(const stream_name& name, device_job& job, clock::time_point deadline);
    [[nodiscard]] static bool overdue(const wait& one) noexcept;

    std::map<stream_name, waits> streams_;
    waits spare_;

    /// For each context, the oldest wait for plain copies that was given up and has not ended.
    std::map<CUcontext, waits> given_up_;
};

}  // namespace millrace::detail::cuda
