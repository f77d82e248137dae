#include "cuda/stream_waits.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"

namespace millrace::detail::cuda {
namespace {

/// CUDA does not say what a stream holds. A default stream that takes this long to get through it
/// is taken to be in a kernel that waits for a message, perhaps for the one that waits for it.
constexpr std::chrono::seconds longest_plain_copy{5};

constexpr auto no_deadline = std::chrono::steady_clock::time_point::max();

const void* this_thread() noexcept {
    static thread_local const char token = 0;
    return &token;
}

bool is_captured(CUstream stream, CUresult& result) noexcept {
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    result = cu().cuStreamIsCapturing(stream, &capture);
    return capture != CU_STREAM_CAPTURE_STATUS_NONE;
}

/// The context of the calling thread's default streams, or null if there can be none.
CUcontext default_context(std::optional<int> ordinal, error_code& ec) {
    CUcontext context = nullptr;
    if (cu().cuCtxGetCurrent(&context) == CUDA_SUCCESS && context != nullptr) {
        return context;
    }
    const std::vector<gpu*> candidates =
        ordinal ? std::vector{gpu::find(*ordinal, ec)} : gpu::find_active();
    return candidates.empty() || ec ? nullptr : candidates.front()->life().context;
}

/// A stream in which an event follows the legacy default stream of the current context.
CUstream follower_of_legacy_stream(CUcontext context, error_code& ec) {
    CUdevice handle = 0;  // The same as the ordinal.
    ec = check(cu().cuCtxGetDevice(&handle), "follow the stream");
    const gpu* target = ec ? nullptr : gpu::find(handle, ec);
    // In a context that the application made itself, the thread's own stream is blocking too.
    return target != nullptr && target->life().context == context ? target->behind_legacy_stream()
                                                                  : CU_STREAM_PER_THREAD;
}

}  // namespace

event& stream_waits::next_event() {
    if (spare_.empty()) {
        spare_.emplace_back();
    }
    return spare_.front().reached;
}

void stream_waits::start(const stream_name& name, device_job& job, clock::time_point deadline) {
    spare_.front().job = &job;
    spare_.front().deadline = deadline;
    waits& line = streams_[name];
    line.splice(line.end(), spare_, spare_.begin());
}

void stream_waits::await_stream(CUstream stream, std::optional<int> ordinal, device_job& job,
                                finished_jobs& finished) {
    constexpr std::string_view what = "follow the stream";
    const bool legacy = stream == nullptr || stream == CU_STREAM_LEGACY;
    error_code ec;
    CUcontext context = nullptr;
    if (legacy || stream == CU_STREAM_PER_THREAD) {
        context = default_context(ordinal, ec);
    } else {
        ec = check(cu().cuStreamGetCtx(stream, &context), what);
    }
    if (context != nullptr && !ec) {
        const context_scope scope(context);
        stream = legacy ? follower_of_legacy_stream(context, ec) : stream;
        if (CUresult result = CUDA_SUCCESS; is_captured(stream, result)) {
            ec = make_error(error::invalid_argument,
                            "cannot follow a stream that is being captured into a CUDA graph");
        } else if (!ec) {
            result = result == CUDA_SUCCESS ? next_event().record(context_life::of(context), stream)
                                            : result;
            ec = check(result, what);
        }
        if (!ec) {
            // Not under `this_thread`, where it would keep a wait with a deadline from the front.
            const void* name = stream == CU_STREAM_PER_THREAD ? static_cast<void*>(&job) : stream;
            start({context, name}, job, no_deadline);
            return;
        }
    }
    finished.push_back({&job, ec});
}

bool stream_waits::await_plain_copies(int ordinal, device_job& job, finished_jobs& finished) {
    error_code ec;
    if (const gpu* target = gpu::find(ordinal, ec)) {
        CUcontext context = target->life().context;
        waits& stuck = given_up_[context];
        stuck.remove_if(
            [](const wait& one) { return one.reached.query() != CUDA_ERROR_NOT_READY; });
        const CUresult result =
            stuck.empty() ? target->mark_plain_copies(next_event()) : CUDA_SUCCESS;
        if (result == CUDA_SUCCESS) {
            return false;
        }
        if (result == CUDA_ERROR_NOT_READY) {
            start({context, this_thread()}, job, clock::now() + longest_plain_copy);
            return true;
        }
        ec = check(result, "follow the default stream");
    }
    finished.push_back({&job, ec});
    return true;
}

void stream_waits::abandon(device_job& job, finished_jobs& finished) noexcept {
    for (auto& [name, line] : streams_) {
        const auto count = line.remove_if([&](const wait& one) { return one.job == &job; });
        finished.insert(finished.end(), count, {&job, {}});
    }
}

bool stream_waits::overdue(const wait& one) noexcept {
    return one.deadline != no_deadline && clock::now() >= one.deadline;
}

void stream_waits::poll(finished_jobs& finished) {
    for (auto at = streams_.begin(); at != streams_.end();) {
        waits& line = at->second;
        while (!line.empty()) {
            const CUresult state = line.front().reached.query();
            if (state != CUDA_ERROR_NOT_READY) {
                finished.push_back({line.front().job, check(state, "follow the stream")});
                spare_.splice(spare_.begin(), line, line.begin());
            } else if (overdue(line.front())) {
                log(log_level::warning, "the default CUDA stream has been busy for ",
                    format_duration(longest_plain_copy),
                    ", so transfers of pool and VMM memory go ahead of it; give them a .stream, or "
                    "launch kernels that wait for a message on another stream");
                for (const wait& each : line) {
                    finished.push_back({each.job, {}});
                }
                line.resize(1);
                waits& stuck = given_up_[at->first.first];
                stuck.splice(stuck.end(), line);
            } else {
                break;
            }
        }
        at = line.empty() ? streams_.erase(at) : std::next(at);
    }
}

bool stream_waits::needs_polling() const noexcept {
    return std::ranges::any_of(streams_, [](const auto& entry) {
        const waits& line = entry.second;
        return !line.empty() &&
               (line.front().reached.query() != CUDA_ERROR_NOT_READY || overdue(line.front()));
    });
}

}  // namespace millrace::detail::cuda
