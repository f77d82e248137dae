#include "cuda/side_context.hpp"

#include "cuda/pointers.hpp"

namespace millrace::detail::cuda {

side_context& side_context::of(CUdevice handle) {
    static auto* const all = new std::multimap<CUdevice, side_context*>;
    for (auto [at, end] = all->equal_range(handle); at != end; ++at) {
        if (!at->second->problem_ && at->second->life_.alive()) {
            return *at->second;  // It outlives `cudaDeviceReset`.
        }
    }
    return *all->emplace(handle, new side_context(handle))->second;
}

side_context::side_context(CUdevice handle) {
    const capture_exemption exemption;
    CUcontext context = nullptr;
    problem_ = check(cu().create_context(&context, 0, handle), "make a second CUDA context");
    if (problem_) {
        return;
    }
    life_ = context_life::of(context);
    // What a context reserves for these is half of its memory, and the kernel needs none.
    for (const CUlimit limit :
         {CU_LIMIT_STACK_SIZE, CU_LIMIT_MALLOC_HEAP_SIZE, CU_LIMIT_PRINTF_FIFO_SIZE}) {
        cu().cuCtxSetLimit(limit, 0);
    }
    cu().cuCtxPopCurrent(&context);
}

void side_context::note_import(std::byte* base, bool on_other_gpu) {
    const memory_info all = classify(base);
    const std::scoped_lock lock(mutex_);
    imports_.emplace(address_of(base),
                     peer_memory{{base, all.base + all.size - address_of(base)}, on_other_gpu});
}

void side_context::forget_import(const std::byte* base) noexcept {
    const std::scoped_lock lock(mutex_);
    if (const auto found = imports_.find(address_of(base)); found != imports_.end()) {
        imports_.erase(found);
    }
}

std::optional<side_context::peer_memory> side_context::find_import(
    const std::byte* address) const noexcept {
    const std::scoped_lock lock(mutex_);
    const auto found = imports_.lower_bound(address_of(address));
    if (found == imports_.end() || address_of(address) - found->first >= found->second.range.size) {
        return std::nullopt;
    }
    return found->second;
}

}  // namespace millrace::detail::cuda
