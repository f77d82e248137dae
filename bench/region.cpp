#include "region.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <millrace/context.hpp>
#include <stdexcept>

#include "gpu.hpp"
#include "layout.hpp"
#include "samples.hpp"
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

double plain_copy_speed(const context& owner, const plan& wanted, const trial& setting) {
    const bool by_gpu = on_device(wanted.sender.memory) || on_device(wanted.receiver.memory);
    const auto stand_in = [by_gpu](memory_kind kind) {
        return by_gpu && !on_device(kind) ? memory_kind::pinned : kind;
    };
    const layout slots(setting, direction::incoming);
    const region from(owner, stand_in(wanted.sender.memory), slots.extent());
    const region to(owner, stand_in(wanted.receiver.memory), slots.extent());

    // Enough copies in a row that the wait for the last one, and the clock, count for little.
    const std::size_t laps = 1 + (by_gpu ? 32 : 1024 * 1024 / (slots.extent() + 64));
    std::vector<double> speeds;
    const auto deadline = clock::now() + time_per_row(wanted) / 4;
    do {
        const auto start = clock::now();
        for (std::size_t lap = 0; lap < laps; ++lap) {
            for (std::size_t slot = 0; slot < slots.slots(); ++slot) {
                const std::size_t at = slots.offset(slot);
                if (by_gpu) {
                    gpu::start_copy(to.data() + at, from.data() + at, slots.length(slot));
                } else {
                    std::memcpy(to.data() + at, from.data() + at, slots.length(slot));
                }
            }
        }
        if (by_gpu) {
            gpu::finish_copies();
        }
        const seconds took = clock::now() - start;
        speeds.push_back(static_cast<double>(laps * slots.extent()) / took.count() / 1e9);
    } while (clock::now() < deadline);
    return spread_of(speeds).value_or(spread{}).median;
}

}  // namespace millrace::bench
