#include "cuda/segments.hpp"

#include <fcntl.h>
#include <sys/resource.h>

#include <atomic>
#include <cstring>

#include "cuda/pointers.hpp"

namespace millrace::detail::cuda {
namespace {

constexpr auto by_descriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

std::atomic<rlim_t> open_exports{0};

}  // namespace

CUresult export_segment(const std::byte* address, segment_export& made) {
    if (rlimit most{}; getrlimit(RLIMIT_NOFILE, &most) != 0 || open_exports >= most.rlim_cur / 4) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    std::uintptr_t base = 0;
    std::size_t size = 0;
    ask(address, {CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR, CU_POINTER_ATTRIBUTE_MAPPING_SIZE}, base,
        size);
    CUmemGenericAllocationHandle memory = 0;
    CUresult result = cu().cuMemRetainAllocationHandle(&memory, pointer_to(base));
    if (result != CUDA_SUCCESS) {
        return result;
    }
    unforked_fd descriptor([&] {
        int fd = -1;
        result = cu().cuMemExportToShareableHandle(&fd, memory, by_descriptor, 0);
        return result == CUDA_SUCCESS ? fd : -1;
    });
    cu().cuMemRelease(memory);
    if (result == CUDA_SUCCESS) {
        fcntl(descriptor.get(), F_SETFD, FD_CLOEXEC);
        const auto* const kept = new unforked_fd(std::move(descriptor));
        ++open_exports;
        made.descriptor = {kept, [](const unforked_fd* last) {
                               --open_exports;
                               delete last;
                           }};
        made.range = {pointer_to(base), size};
        std::memcpy(made.handle.data(), &size, sizeof size);
    }
    return result;
}

CUresult map_segment(const ipc_handle& handle, int descriptor, CUdevice reader,
                     segment& mapped) noexcept {
    std::size_t size = 0;
    std::memcpy(&size, handle.data(), sizeof size);
    CUmemGenericAllocationHandle memory = 0;
    CUresult result = cu().cuMemImportFromShareableHandle(
        &memory, pointer_to(static_cast<std::uintptr_t>(descriptor)), by_descriptor);
    if (result != CUDA_SUCCESS) {
        return result;
    }
    CUdeviceptr base = 0;
    result = cu().cuMemAddressReserve(&base, size, 0, 0, 0);
    if (result == CUDA_SUCCESS) {
        mapped = {pointer_to(base), size};
        const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, reader},
                                     CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
        result = cu().cuMemMap(base, size, 0, memory, 0);
        result = result == CUDA_SUCCESS ? cu().cuMemSetAccess(base, size, &access, 1) : result;
        if (result != CUDA_SUCCESS) {
            unmap_segment(mapped);
        }
    }
    cu().cuMemRelease(memory);  // The mapping keeps it.
    return result;
}

void unmap_segment(segment mapped) noexcept {
    cu().cuMemUnmap(device_address(mapped.data), mapped.size);
    cu().cuMemAddressFree(device_address(mapped.data), mapped.size);
}

}  // namespace millrace::detail::cuda
