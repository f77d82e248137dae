#pragma once

#include <cuda.h>

#include <millrace/error.hpp>
#include <string_view>

#include "base/units.hpp"

// Every driver from CUDA 12.0 on has these.
#define MILLRACE_CUDA_CALLS(X)        \
    X(cuCtxGetCurrent)                \
    X(cuCtxGetDevice)                 \
    X(cuCtxGetFlags)                  \
    X(cuCtxGetId)                     \
    X(cuCtxGetStreamPriorityRange)    \
    X(cuCtxPopCurrent)                \
    X(cuCtxPushCurrent)               \
    X(cuCtxSetLimit)                  \
    X(cuDeviceGet)                    \
    X(cuDeviceGetAttribute)           \
    X(cuDeviceGetCount)               \
    X(cuDeviceGetPCIBusId)            \
    X(cuDeviceGetUuid)                \
    X(cuDevicePrimaryCtxGetState)     \
    X(cuDevicePrimaryCtxRetain)       \
    X(cuEventCreate)                  \
    X(cuEventDestroy)                 \
    X(cuEventQuery)                   \
    X(cuEventRecord)                  \
    X(cuFlushGPUDirectRDMAWrites)     \
    X(cuGetErrorString)               \
    X(cuIpcCloseMemHandle)            \
    X(cuIpcGetMemHandle)              \
    X(cuIpcOpenMemHandle)             \
    X(cuLaunchKernel)                 \
    X(cuLinkAddData)                  \
    X(cuLinkComplete)                 \
    X(cuLinkCreate)                   \
    X(cuLinkDestroy)                  \
    X(cuMemAddressFree)               \
    X(cuMemAddressReserve)            \
    X(cuMemAlloc)                     \
    X(cuMemExportToShareableHandle)   \
    X(cuMemGetHandleForAddressRange)  \
    X(cuMemHostAlloc)                 \
    X(cuMemHostRegister)              \
    X(cuMemHostUnregister)            \
    X(cuMemImportFromShareableHandle) \
    X(cuMemMap)                       \
    X(cuMemRelease)                   \
    X(cuMemRetainAllocationHandle)    \
    X(cuMemSetAccess)                 \
    X(cuMemUnmap)                     \
    X(cuMemcpy2DAsync)                \
    X(cuMemcpyAsync)                  \
    X(cuMemcpyPeerAsync)              \
    X(cuModuleGetFunction)            \
    X(cuModuleLoadData)               \
    X(cuPointerGetAttributes)         \
    X(cuPointerSetAttribute)          \
    X(cuStreamCreateWithPriority)     \
    X(cuStreamDestroy)                \
    X(cuStreamGetCtx)                 \
    X(cuStreamIsCapturing)            \
    X(cuStreamSynchronize)            \
    X(cuThreadExchangeStreamCaptureMode)

namespace millrace::detail::cuda {

/// The driver's entry points, under the names that cuda.h gives them.
struct driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define MILLRACE_DECLARE(name) decltype(::name)* name = nullptr;
    MILLRACE_CUDA_CALLS(MILLRACE_DECLARE)
#undef MILLRACE_DECLARE

    /// The form of `cuCtxCreate` that CUDA 12.0 has. Later headers do not declare it.
    CUresult (*create_context)(CUcontext* context, unsigned flags, CUdevice device) = nullptr;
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

/// For its life, exempts this thread's calls from the checks that would spoil a graph which the
/// application is capturing.
class capture_exemption {
public:
    capture_exemption() noexcept { cu().cuThreadExchangeStreamCaptureMode(&mode_); }
    capture_exemption(const capture_exemption&) = delete;
    capture_exemption& operator=(const capture_exemption&) = delete;
    ~capture_exemption() { cu().cuThreadExchangeStreamCaptureMode(&mode_); }

private:
    CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// Makes a context current for its life, with a `capture_exemption`.
class context_scope {
public:
    explicit context_scope(CUcontext context) noexcept
        : pushed_(cu().cuCtxPushCurrent(context) == CUDA_SUCCESS) {}
    context_scope(const context_scope&) = delete;
    context_scope& operator=(const context_scope&) = delete;

    ~context_scope() {
        if (CUcontext popped = nullptr; pushed_) {
            cu().cuCtxPopCurrent(&popped);
        }
    }

private:
    capture_exemption exemption_;
    bool pushed_;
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
    ~event() { destroy(); }

    /// Needs `life`'s context, which is the stream's, to be current.
    CUresult record(const context_life& life, CUstream stream) noexcept;

    /// `CUDA_ERROR_NOT_READY` until the work is done.
    [[nodiscard]] CUresult query() const noexcept;

private:
    void destroy() noexcept;

    context_life life_;
    CUevent handle_ = nullptr;
};

/// Owns a stream whose kernels go ahead of the application's. Making a stream now and then waits
/// for the context's kernels, so all are made when a GPU is first used.
class stream {
public:
    stream() = default;
    stream(const stream&) = delete;
    stream& operator=(const stream&) = delete;
    ~stream();

    /// Needs `life`'s context to be current.
    CUresult open(const context_life& life, CUstream_flags flags = CU_STREAM_NON_BLOCKING) noexcept;
    [[nodiscard]] CUstream get() const noexcept { return handle_; }

private:
    context_life life_;
    CUstream handle_ = nullptr;
};

}  // namespace millrace::detail::cuda
