#include "region.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <millrace/context.hpp>
#include <stdexcept>

#include "gpu.hpp"
#include "text.hpp"

namespace millrace::bench {
namespace {

std::shared_ptr<void> allocate_pageable(std::size_t size) {
    void* data = nullptr;
    if (::posix_memalign(&data, static_cast<std::size_t>(::sysconf(_SC_PAGESIZE)), size) != 0) {
        throw std::runtime_error(concat("cannot allocate ", format_size(size)));
    }
    return {data, std::free};
}

std::shared_ptr<void> allocate(const context& owner, memory_kind kind, std::size_t size) {
    if (kind == memory_kind::pooled) {
        return gpu::allocate_pooled(size);
    }
    if (kind == memory_kind::vmm) {
        return gpu::allocate_vmm(size);
    }
    if (on_device(kind)) {
        return gpu::allocate_device(size);
    }
    if (kind == memory_kind::pinned) {
        return gpu::allocate_pinned(size);
    }
    if (kind == memory_kind::allocated) {
        const auto block = std::make_shared<allocation>(owner.allocate(size));
        return {block, block->data()};
    }
    return allocate_pageable(size);
}

}  // namespace

region::region(const context& owner, memory_kind kind, std::size_t size)
    : size_(std::max<std::size_t>(size, 1)), memory_(allocate(owner, kind, size_)) {
    if (on_device(kind)) {
        mirror_.resize(size_);
    }
    std::ranges::fill(host_view(), std::byte{0xff});
    upload(size_);
    if (kind == memory_kind::registered) {
        pinned_ = gpu::pin(data(), size_);
    }
}

void region::register_with(const context& owner) {
    registration_ = owner.register_memory({data(), size_});
}

std::span<std::byte> region::host_view() {
    return {mirror_.empty() ? data() : mirror_.data(), size_};
}

void region::upload(std::size_t size) {
    if (!mirror_.empty()) {
        gpu::start_copy(data(), mirror_.data(), size);
        gpu::finish_copies();
    }
}

void region::download(std::size_t size) {
    if (!mirror_.empty()) {
        gpu::start_copy(mirror_.data(), data(), size);
        gpu::finish_copies();
    }
}

}  // namespace millrace::bench
