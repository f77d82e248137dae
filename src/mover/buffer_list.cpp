#include "mover/buffer_list.hpp"

#include <map>

#include "base/error.hpp"
#include "base/units.hpp"

namespace millrace::detail {
namespace {

bool contains(std::uintptr_t base, std::size_t size, segment part) noexcept {
    const std::uintptr_t offset = address_of(part.data) - base;
    return offset < size && part.size <= size - offset;
}

memory_info classify(segment part, device* gpu, error_code& ec) {
    if (part.data == nullptr) {
        ec = make_error(error::invalid_argument, "a buffer of ", format_bytes(part.size),
                        " starts at a null pointer");
        return {};
    }
    const memory_info found = gpu != nullptr ? gpu->classify(part.data) : memory_info{};
    if (found.kind == memory_kind::device && !contains(found.base, found.size, part)) {
        ec = make_error(error::invalid_argument, "a buffer of ", part.size,
                        " bytes runs past the end of its device allocation, where ",
                        found.base + found.size - address_of(part.data), " are left");
    } else if (!on_host(found.kind)) {
        gpu->synchronise_memops(found);
    }
    return found;
}

/// Asks the driver and the cache once for each allocation that a long list touches.
class surveyor {
public:
    surveyor(device* gpu, const registration_cache& cache) : gpu_(gpu), cache_(cache) {}

    const memory_info& memory_of(segment part, error_code& ec) {
        if (contains(last_.base, last_.size, part)) {
            return last_;
        }
        const auto known = allocations_.upper_bound(address_of(part.data));
        if (known != allocations_.end() && contains(known->second.base, known->second.size, part)) {
            return last_ = known->second;
        }
        last_ = classify(part, gpu_, ec);
        if (last_.size != 0) {
            allocations_.emplace(last_.base + last_.size, last_);
        } else if (!ec) {
            // Pageable memory has no known bounds, but a page is all of one kind.
            last_.base = round_down(address_of(part.data), 4 * kib);
            last_.size = 4 * kib;
        }
        return last_;
    }

    const declared_range* declared_of(segment part,
                                      std::vector<std::shared_ptr<const declared_range>>& held) {
        if (held.empty() ||
            !contains(address_of(held.back()->range.data), held.back()->range.size, part)) {
            auto found = cache_.declared(part);
            if (!found) {
                return nullptr;
            }
            held.push_back(std::move(found));
        }
        return held.back().get();
    }

private:
    device* gpu_;
    const registration_cache& cache_;
    memory_info last_;
    std::map<std::uintptr_t, memory_info> allocations_;  ///< By the address where each ends.
};

}  // namespace

block_layout copy_layout(const block_choice& chosen, error_code& ec) {
    const std::size_t count = chosen.indices.size();
    if (count > block_layout::most_blocks) {
        ec = make_error(error::invalid_argument, count, " blocks are more than the ",
                        block_layout::most_blocks, " that one operation may have");
    } else if (chosen.block_size == 0 || count > SIZE_MAX / 2 / chosen.block_size) {
        ec = make_error(error::invalid_argument, "blocks cannot be of ", chosen.block_size,
                        " bytes");
    } else {
        return {chosen.block_size, {chosen.indices.begin(), chosen.indices.end()}};
    }
    return {};
}

buffer_list::buffer_list(const segment_blocks& blocks, memory_hint hint, device* gpu,
                         const registration_cache& cache, error_code& ec)
    : buffer_list({&blocks.whole, 1}, hint, gpu, cache, ec) {
    block_layout layout = copy_layout(blocks.chosen, ec);
    if (!ec && !layout.fits(0, size_)) {
        ec = make_error(error::invalid_argument, "block ", std::ranges::max(layout.indices()),
                        " is not among the ", size_ / layout.block_size(), " of its buffer");
    }
    if (!ec) {
        held_ = cache.declared(blocks.whole);
        choose(std::move(layout));
    }
}

buffer_list buffer_list::part(std::size_t offset, std::size_t size, block_layout layout,
                              device* gpu) const {
    buffer_list result = *this;
    result.data_ += offset;
    result.size_ = layout.block_size() != 0 ? size_ - offset : size;
    result.behind_copies_ = kind_ == memory_kind::device_pooled && gpu->may_be_copying(ordinal_);
    if (layout.block_size() != 0) {
        result.choose(std::move(layout));
    }
    return result.size_ != 0 ? result : buffer_list();
}

void buffer_list::choose(block_layout&& blocks) {
    const std::size_t size = blocks.indices().size() * blocks.block_size();
    if (size == 0) {
        *this = {};
    } else if (blocks.runs() == 1) {
        data_ += blocks.at(0, 1).offset;
    } else {
        auto all = std::make_shared<scatter>();
        all->extents.push_back(at(0, size_));
        all->held.push_back(std::static_pointer_cast<const declared_range>(held_));
        all->blocks = std::move(blocks);
        held_ = std::move(all);
        scattered_ = true;
    }
    size_ = size;
}

void buffer_list::describe_one(device* gpu, error_code& ec) {
    const memory_info found = classify({data_, size_}, gpu, ec);
    kind_ = found.kind;
    ordinal_ = static_cast<std::int16_t>(found.ordinal);
    behind_copies_ = kind_ == memory_kind::device_pooled && gpu->may_be_copying(found.ordinal);
}

void buffer_list::describe_many(segments list, memory_hint hint, device* gpu,
                                const registration_cache& cache, error_code& ec) {
    auto all = std::make_shared<scatter>();
    all->extents.reserve(list.size());
    all->ends.reserve(list.size());
    surveyor survey(hint == memory_hint::host ? nullptr : gpu, cache);
    std::uint64_t previous_buffer = 0;
    for (const segment part : list) {
        if (part.size == 0) {
            continue;
        }
        const memory_info& memory = survey.memory_of(part, ec);
        if (ec) {
            return;
        }
        const declared_range* declared = survey.declared_of(part, all->held);
        if (size_ == 0 || (on_host() && !detail::on_host(memory.kind))) {
            kind_ = memory.kind;
            ordinal_ = static_cast<std::int16_t>(memory.ordinal);
        }
        if (memory.kind == memory_kind::device_pooled) {
            all->copying_gpus.insert(memory.ordinal);
        }
        size_ += part.size;
        extent* previous = all->extents.empty() ? nullptr : &all->extents.back();
        if (previous != nullptr && previous->data + previous->size == part.data &&
            previous->kind == memory.kind && previous_buffer == memory.buffer_id &&
            previous->declared == declared) {
            previous->size += part.size;
            all->ends.back() = size_;
        } else {
            all->extents.push_back({part.data, part.size, memory.kind, memory.ordinal, declared});
            all->ends.push_back(size_);
        }
        previous_buffer = memory.buffer_id;
    }
    std::erase_if(all->copying_gpus, [gpu](int ordinal) { return !gpu->may_be_copying(ordinal); });
    behind_copies_ = !all->copying_gpus.empty();
    if (all->extents.size() == 1) {
        data_ = all->extents.front().data;
    } else if (size_ != 0) {
        scattered_ = true;
        held_ = std::move(all);
    }
}

void buffer_list::read_many(std::size_t offset, std::byte* to, std::size_t size) const noexcept {
    for_each(offset, size, [to](const extent& part, std::size_t done) {
        std::memcpy(to + done, part.data, part.size);
    });
}

void buffer_list::write_many(std::size_t offset, const std::byte* from,
                             std::size_t size) const noexcept {
    for_each(offset, size, [from](const extent& part, std::size_t done) {
        std::memcpy(part.data, from + done, part.size);
    });
}

extent buffer_list::find(std::size_t offset, std::size_t limit) const noexcept {
    const scatter& all = many();
    const auto holds = [&](std::size_t index) {
        return index < all.ends.size() && offset < all.ends[index] &&
               all.ends[index] - offset <= all.extents[index].size;
    };
    if (!holds(all.last) && !holds(++all.last)) {
        all.last = static_cast<std::size_t>(
            std::upper_bound(all.ends.begin(), all.ends.end(), offset) - all.ends.begin());
    }
    extent part = all.extents[all.last];
    const std::size_t left = all.ends[all.last] - offset;
    part.data += part.size - left;
    part.size = std::min(left, limit);
    return part;
}

}  // namespace millrace::detail
