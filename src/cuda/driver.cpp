#include "cuda/driver.hpp"

#include <dlfcn.h>

#include "base/error.hpp"
#include "base/log.hpp"

// cuda.h renames many calls to their current versions, so the name is expanded before it is quoted.
#define MILLRACE_QUOTE(name) #name

namespace millrace::detail::cuda {
namespace {

constinit driver entry_points;

template <class Function>
bool find(void* library, const char* name, Function*& into) noexcept {
    into = reinterpret_cast<Function*>(dlsym(library, name));
    return into != nullptr;
}

bool load() noexcept {
    // Never closed: the driver does not survive being unloaded.
    void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) {
        return false;
    }
    const char* missing = nullptr;
#define MILLRACE_FIND(name) \
    missing = find(library, MILLRACE_QUOTE(name), entry_points.name) ? missing : #name;
    MILLRACE_CUDA_CALLS(MILLRACE_FIND)
#undef MILLRACE_FIND
    missing =
        find(library, "cuCtxCreate_v2", entry_points.create_context) ? missing : "cuCtxCreate";
    if (missing != nullptr) {
        log(log_level::warning, "GPU buffers cannot be used: the CUDA driver lacks ", missing,
            "; install one for CUDA 12.0 or later");
        return false;
    }
    return true;
}

}  // namespace

bool load_driver() noexcept {
    static const bool loaded = load();
    return loaded;
}

const driver& cu() noexcept {
    return entry_points;
}

error_code check(CUresult result, std::string_view what) {
    if (result == CUDA_SUCCESS) {
        return {};
    }
    const char* text = nullptr;
    cu().cuGetErrorString(result, &text);
    return make_error(error::device_failure, "cannot ", what, ": ",
                      text != nullptr ? text : "unknown error", " (CUDA error ",
                      static_cast<int>(result), ')');
}

void event::destroy() noexcept {
    if (handle_ != nullptr && life_.alive()) {
        cu().cuEventDestroy(handle_);
    }
    handle_ = nullptr;
}

CUresult event::record(const context_life& life, CUstream stream) noexcept {
    if (life.id != life_.id) {
        destroy();
        life_ = life;
    }
    const CUresult result =
        handle_ != nullptr ? CUDA_SUCCESS : cu().cuEventCreate(&handle_, CU_EVENT_DISABLE_TIMING);
    return result != CUDA_SUCCESS ? result : cu().cuEventRecord(handle_, stream);
}

CUresult event::query() const noexcept {
    if (!life_.alive()) {
        return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    }
    const capture_exemption exemption;
    return cu().cuEventQuery(handle_);
}

stream::~stream() {
    if (handle_ != nullptr && life_.alive()) {
        cu().cuStreamDestroy(handle_);
    }
}

CUresult stream::open(const context_life& life, CUstream_flags flags) noexcept {
    life_ = life;
    int lowest = 0;
    int highest = 0;
    cu().cuCtxGetStreamPriorityRange(&lowest, &highest);
    return cu().cuStreamCreateWithPriority(&handle_, flags, highest);
}

}  // namespace millrace::detail::cuda
