#include "cuda/copier.hpp"

#include <algorithm>
#include <list>
#include <map>

#include "base/error.hpp"
#include "cuda/copy_queue.hpp"
#include "cuda/watcher.hpp"

namespace millrace::detail::cuda {
namespace {

/// The context that the calling thread's work on `stream` goes to, or null if it can have none.
CUcontext context_of(CUstream stream, CUresult& result) {
    CUcontext context = nullptr;
    if (stream != nullptr && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD) {
        result = cu().cuStreamGetCtx(stream, &context);
        return context;
    }
    if (cu().cuCtxGetCurrent(&context) == CUDA_SUCCESS && context == nullptr) {
        // The runtime gives a thread that has chosen no GPU the first one.
        const std::vector<gpu*> active = gpu::find_active();
        context = active.empty() ? nullptr : active.front()->life().context;
    }
    return context;
}

class cuda_copier final : public copier {
public:
    explicit cuda_copier(waker& wake) noexcept : wake_(wake) {}
    ~cuda_copier() override { disarm(); }

    void copy(int ordinal, copy_direction direction, std::span<const copy_range> ranges,
              device_job& job) override {
        if (copy_queue* queue = admit(ordinal, job)) {
            queue->copy(direction, ranges, job);
        }
    }

    void upload(int ordinal, std::span<const copy_range> ranges, device_job& job) override {
        if (copy_queue* queue = admit(ordinal, job)) {
            queue->upload(ranges, job);
        }
    }

    void download(int ordinal, std::span<const copy_range> ranges, device_job& job) override {
        if (copy_queue* queue = admit(ordinal, job)) {
            queue->download(ranges, job);
        }
    }

    // No stream of the library waits for the application's: streams share hardware queues, so
    // that would hold up other copies. The host watches an event instead.
    void await_stream(CUstream_st* stream, device_job& job) override {
        disarm();
        ++outstanding_;
        CUresult result = CUDA_SUCCESS;
        if (CUcontext context = context_of(stream, result)) {
            const context_scope scope(context);
            CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
            result = cu().cuStreamIsCapturing(stream, &capture);
            if (capture != CU_STREAM_CAPTURE_STATUS_NONE) {
                finished_.push_back({&job, make_error(error::invalid_argument,
                                                      "cannot follow a stream that is being "
                                                      "captured into a CUDA graph")});
                return;
            }
            if (result == CUDA_SUCCESS) {
                result = start_waiting(context, stream, job);
            }
            if (result == CUDA_SUCCESS) {
                return;
            }
        }
        finished_.push_back({&job, check(result, "follow the stream")});
    }

    void abandon_stream(device_job& job) noexcept override {
        disarm();
        for (auto& [stream, waits] : streams_) {
            const auto count = waits.remove_if([&](const wait& one) { return one.job == &job; });
            finished_.insert(finished_.end(), count, {&job, {}});
        }
    }

    bool poll() override {
        if (outstanding_ == 0) {
            return false;
        }
        disarm();
        for (const auto& [ordinal, queue] : queues_) {
            queue->poll(finished_);
        }
        poll_streams();
        calling_.swap(finished_);
        for (const auto& [job, ec] : calling_) {
            --outstanding_;
            job->on_device_done(ec);
        }
        const bool any = !calling_.empty();
        calling_.clear();
        return any;
    }

    [[nodiscard]] bool busy() const noexcept override { return outstanding_ != 0; }

    bool arm() override {
        disarm();
        if (outstanding_ == 0) {
            return true;
        }
        // The watcher reads this object until `disarm`, which comes before every change.
        armed_ = !needs_polling() && watch(this, [this] {
            const bool due = needs_polling();
            if (due) {
                wake_.wake();
            }
            return due;
        });
        return armed_;
    }

private:
    struct wait {
        device_job* job = nullptr;
        event reached;
    };

    void disarm() noexcept {
        if (std::exchange(armed_, false)) {
            unwatch(this);
        }
    }

    /// Counts the job, and fails it if there is no queue for it.
    copy_queue* admit(int ordinal, device_job& job) {
        disarm();
        ++outstanding_;
        for (const auto& [known, queue] : queues_) {
            if (known == ordinal && queue->alive()) {
                return queue.get();
            }
        }
        error_code ec;
        gpu* target = gpu::find(ordinal, ec);
        if (target == nullptr) {
            finished_.push_back({&job, ec});
            return nullptr;
        }
        return queues_.emplace_back(ordinal, std::make_unique<copy_queue>(*target)).second.get();
    }

    CUresult start_waiting(CUcontext context, CUstream stream, device_job& job) {
        std::list<wait> fresh(1);
        fresh.front().job = &job;
        const CUresult result = fresh.front().reached.record(context_life::of(context), stream);
        if (result == CUDA_SUCCESS) {
            // Every thread has its own per-thread stream, under the one handle.
            const void* name = stream == CU_STREAM_PER_THREAD ? static_cast<void*>(&job) : stream;
            auto& waits = streams_[{context, name}];
            waits.splice(waits.end(), fresh);
        }
        return result;
    }

    void poll_streams() {
        for (auto at = streams_.begin(); at != streams_.end();) {
            std::list<wait>& waits = at->second;
            while (!waits.empty()) {
                const CUresult state = waits.front().reached.query();
                if (state == CUDA_ERROR_NOT_READY) {
                    break;
                }
                finished_.push_back({waits.front().job, check(state, "follow the stream")});
                waits.pop_front();
            }
            at = waits.empty() ? streams_.erase(at) : std::next(at);
        }
    }

    [[nodiscard]] bool needs_polling() const noexcept {
        const auto reached = [](const auto& entry) {
            return !entry.second.empty() &&
                   entry.second.front().reached.query() != CUDA_ERROR_NOT_READY;
        };
        const auto due = [](const auto& entry) { return entry.second->needs_polling(); };
        return !finished_.empty() || std::ranges::any_of(queues_, due) ||
               std::ranges::any_of(streams_, reached);
    }

    waker& wake_;
    std::vector<std::pair<int, std::unique_ptr<copy_queue>>> queues_;
    std::map<std::pair<CUcontext, const void*>, std::list<wait>> streams_;  // Each ends in order.
    std::vector<finished_job> finished_;
    std::vector<finished_job> calling_;
    std::size_t outstanding_ = 0;
    bool armed_ = false;
};

}  // namespace

std::unique_ptr<copier> make_copier(waker& wake) {
    gpu::find_active();  // Loads the kernel, as early as can be.
    return std::make_unique<cuda_copier>(wake);
}

}  // namespace millrace::detail::cuda
