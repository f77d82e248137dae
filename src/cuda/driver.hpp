#pragma once

#include <cuda.h>

#include <millrace/error.hpp>
#include <string_view>

#include "base/units.hpp"

// Every driver from CUDA 12.0 on has these.
#define MILLRACE_CUDA_CALLS(X)       \
    X(cuCtxGetCurrent)               \
    X(cuCtxGetFlags)                 \
    X(cuCtxGetId)                    \
    X(cuCtxGetStreamPriorityRange)   \
    X(cuCtxPopCurrent)               \
    X(cuCtxPushCurrent)              \
    X(cuDeviceGet)                   \
    X(cuDeviceGetAttribute)          \
    X(cuDeviceGetCount)              \
    X(cuDeviceGetPCIBusId)           \
    X(cuDeviceGetUuid)               \
    X(cuDevicePrimaryCtxGetState)    \
    X(cuDevicePrimaryCtxRetain)      \
    X(cuEventCreate)                 \
    X(cuEventDestroy)                \
    X(cuEventQuery)                  \
    X(cuEventRecord)                 \
    X(cuFlushGPUDirectRDMAWrites)    \
    X(cuGetErrorString)              \
    X(cuIpcCloseMemHandle)           \
    X(cuIpcGetMemHandle)             \
    X(cuIpcOpenMemHandle)            \
    X(cuLaunchKernel)                \
    X(cuLinkAddData)                 \
    X(cuLinkComplete)                \
    X(cuLinkCreate)                  \
    X(cuLinkDestroy)                 \
    X(cuMemAlloc)                    \
    X(cuMemFree)                     \
    X(cuMemGetHandleForAddressRange) \
    X(cuMemHostAlloc)                \
    X(cuMemHostRegister)             \
    X(cuMemHostUnregister)           \
    X(cuMemcpy2DAsync)               \
    X(cuMemcpyAsync)                 \
    X(cuModuleGetFunction)           \
    X(cuModuleLoadData)              \
    X(cuPointerGetAttributes)        \
    X(cuPointerSetAttribute)         \
    X(cuStreamCreateWithPriority)    \
    X(cuStreamDestroy)               \
    X(cuStreamGetCtx)                \
    X(cuStreamIsCapturing)           \
    X(cuThreadExchangeStreamCaptureMode)

namespace millrace::detail::cuda {

/// The driver's entry points, under the names that cuda.h gives them.
struct driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define MILLRACE_DECLARE(name) decltype(::name)* name = nullptr;
    MILLRACE_CUDA_CALLS(MILLRACE_DECLARE)
#undef MILLRACE_DECLARE

    // Null in a driver older than CUDA 12.1 and 12.5 respectively.
    CUresult (*set_context_flags)(unsigned flags) = nullptr;
    CUresult (*record_context)(CUcontext context, CUevent event) = nullptr;
};

/// Loads the driver the first time, without initialising it. False if there is none to use.
bool load_driver() noexcept;

/// Only once `load_driver` has succeeded.
const driver& cu() noexcept;

/// No error for `CUDA_SUCCESS`; otherwise `error::device_failure`, saying "cannot `what`".
error_code check(CUresult result, std::string_view what);

inline CUdeviceptr device_address(const void* pointer) noexcept {
    return address_of(pointer);
}

/// Makes a context current for its life. It also exempts this thread's calls from the checks that
/// would spoil a graph which the application is capturing elsewhere.
class context_scope {
public:
    explicit context_scope(CUcontext context) noexcept
        : pushed_(cu().cuCtxPushCurrent(context) == CUDA_SUCCESS) {
        cu().cuThreadExchangeStreamCaptureMode(&mode_);
    }
    context_scope(const context_scope&) = delete;
    context_scope& operator=(const context_scope&) = delete;

    ~context_scope() {
        cu().cuThreadExchangeStreamCaptureMode(&mode_);
        if (CUcontext popped = nullptr; pushed_) {
            cu().cuCtxPopCurrent(&popped);
        }
    }

private:
    bool pushed_;
    CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// One life of a context. `cudaDeviceReset` and process exit end it, and take its streams, events
/// and memory along; the driver would crash on their handles.
struct context_life {
    CUcontext context = nullptr;
    unsigned long long id = 0;

    static context_life of(CUcontext context) noexcept {
        context_life life{context};
        cu().cuCtxGetId(context, &life.id);
        return life;
    }

    [[nodiscard]] bool alive() const noexcept {
        unsigned long long now = 0;
        return context != nullptr && cu().cuCtxGetId(context, &now) == CUDA_SUCCESS && now == id;
    }
};

/// Owns an event, which marks a point in a stream's work.
class event {
public:
    event() = default;
    event(const event&) = delete;
    event& operator=(const event&) = delete;
    ~event();

    /// Both need `life`'s context to be current, and always the same one.
    CUresult record(const context_life& life, CUstream stream) noexcept;
    CUresult record_all_work(const context_life& life) noexcept;

    /// `CUDA_ERROR_NOT_READY` until the work is done.
    [[nodiscard]] CUresult query() const noexcept;

private:
    CUresult create(const context_life& life) noexcept;

    context_life life_;
    CUevent handle_ = nullptr;
};

/// Owns a stream that does not wait for the legacy default stream, and whose kernels go ahead of
/// the application's. It is created on first use.
class stream {
public:
    stream() = default;
    stream(const stream&) = delete;
    stream& operator=(const stream&) = delete;
    ~stream();

    /// Needs `life`'s context to be current.
    CUresult open(const context_life& life) noexcept;
    [[nodiscard]] CUstream get() const noexcept { return handle_; }

private:
    context_life life_;
    CUstream handle_ = nullptr;
};

}  // namespace millrace::detail::cuda
