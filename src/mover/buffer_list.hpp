#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <millrace/transfer_options.hpp>
#include <set>
#include <vector>

#include "memory/registration_cache.hpp"
#include "mover/block_layout.hpp"
#include "transport/link.hpp"

namespace millrace::detail {

/// A contiguous part of a message's buffer, within one allocation.
struct extent {
    std::byte* data = nullptr;
    std::size_t size = 0;
    memory_kind kind = memory_kind::pageable;
    int ordinal = 0;
    const declared_range* declared = nullptr;

    [[nodiscard]] segment range() const noexcept { return {data, size}; }
    [[nodiscard]] shared_block* block() const noexcept {
        return declared != nullptr ? declared->block.get() : nullptr;
    }
};

/// What became of asking for a registration, a mapping or a window for one.
enum class pinning : std::uint8_t { held, refused, later };

/// Copies the indices of blocks. An error unless they can be an operation's.
block_layout copy_layout(const block_choice& chosen, error_code& ec);

/// An operation's buffer sequence: copied, classified, and with neighbours merged.
class buffer_list {
public:
    buffer_list() = default;

    explicit buffer_list(segment pageable) noexcept : data_(pageable.data), size_(pageable.size) {}

    /// Needs no lock. `gpu` may be null.
    buffer_list(segments list, memory_hint hint, device* gpu, const registration_cache& cache,
                error_code& ec) {
        if (list.size() != 1) {
            describe_many(list, hint, gpu, cache, ec);
            return;
        }
        data_ = list[0].data;
        size_ = list[0].size;
        if (size_ != 0 && (data_ == nullptr || (gpu != nullptr && hint != memory_hint::host))) {
            describe_one(gpu, ec);
        }
    }

    buffer_list(const segment_blocks& blocks, memory_hint hint, device* gpu,
                const registration_cache& cache, error_code& ec);

    /// Part of a contiguous buffer: `size` bytes, laid out from `offset` on. They fit.
    [[nodiscard]] buffer_list part(std::size_t offset, std::size_t size, block_layout layout,
                                   device* gpu) const;

    /// Keeps the allocations and registrations under the buffer alive. An operation that outlasts
    /// the call that started it does this.
    void hold(registration_cache& cache) noexcept {
        if (!scattered_ && size_ != 0) {
            if (auto declared = cache.declared_recently({data_, size_})) [[unlikely]] {
                held_ = std::move(declared);
            }
        }
    }

    [[nodiscard]] std::size_t size() const noexcept { return size_; }
    [[nodiscard]] std::size_t count() const noexcept {
        return scattered_ ? std::max(many().extents.size(), many().blocks.runs()) : 1;
    }

    /// What it is blocks of, if it is.
    [[nodiscard]] const extent* whole() const noexcept {
        return scattered_ && many().ends.empty() ? &many().extents.front() : nullptr;
    }

    /// Of the first device extent if there is one, and otherwise of the first extent.
    [[nodiscard]] memory_kind kind() const noexcept { return kind_; }
    [[nodiscard]] int ordinal() const noexcept { return ordinal_; }
    [[nodiscard]] bool on_host() const noexcept { return detail::on_host(kind_); }

    /// Whether a plain copy of the application's to or from pool or VMM memory in it may have been
    /// under way when it was described.
    [[nodiscard]] bool behind_copies() const noexcept { return behind_copies_; }

    /// The GPUs where that is so.
    template <class Visit>
    void for_each_copying_gpu(Visit visit) const {
        if (behind_copies_ && scattered_ && whole() == nullptr) {
            std::ranges::for_each(many().copying_gpus, visit);
        } else if (behind_copies_) {
            visit(ordinal());
        }
    }
    void on_copies_ended() noexcept { behind_copies_ = false; }

    /// From `offset`, which is inside the buffer, to the end of its extent or `limit` bytes.
    [[nodiscard]] extent at(std::size_t offset, std::size_t limit) const noexcept {
        if (const extent* const of = whole()) {
            const auto [start, size] = many().blocks.at(offset, limit);
            return {of->data + start, size, of->kind, of->ordinal, of->declared};
        }
        if (scattered_) {
            return find(offset, limit);
        }
        return {data_ + offset, std::min(size_ - offset, limit), kind_, ordinal_,
                static_cast<const declared_range*>(held_.get())};
    }

    /// Calls `visit(part, done)` for each part of a range, where `done` bytes precede the part.
    template <class Visit>
    void for_each(std::size_t offset, std::size_t size, Visit visit) const {
        for (std::size_t done = 0; done < size;) {
            const extent part = at(offset + done, size - done);
            visit(part, done);
            done += part.size;
        }
    }

    // These two are for buffers that are `on_host`.

    void read(std::size_t offset, std::byte* to, std::size_t size) const noexcept {
        if (scattered_) {
            read_many(offset, to, size);
        } else {
            copy_bytes(to, data_ + offset, size);
        }
    }

    void write(std::size_t offset, const std::byte* from, std::size_t size) const noexcept {
        if (scattered_) {
            write_many(offset, from, size);
        } else {
            copy_bytes(data_ + offset, from, size);
        }
    }

private:
    /// A list, or blocks of its one extent.
    struct scatter {
        block_layout blocks;
        std::vector<extent> extents;
        std::vector<std::size_t> ends;  ///< The offset at which each extent ends.
        std::vector<std::shared_ptr<const declared_range>> held;
        std::set<int> copying_gpus;
        mutable std::size_t last = 0;  ///< Walks are mostly in order.
    };

    [[nodiscard]] const scatter& many() const noexcept {
        return *static_cast<const scatter*>(held_.get());
    }

    void read_many(std::size_t offset, std::byte* to, std::size_t size) const noexcept;
    void write_many(std::size_t offset, const std::byte* from, std::size_t size) const noexcept;
    void choose(block_layout&& blocks);
    void describe_one(device* gpu, error_code& ec);
    void describe_many(segments list, memory_hint hint, device* gpu,
                       const registration_cache& cache, error_code& ec);
    [[nodiscard]] extent find(std::size_t offset, std::size_t limit) const noexcept;

    std::byte* data_ = nullptr;
    std::size_t size_ = 0;
    /// A `scatter`, or the `declared_range` of a single extent: a million operations may be
    /// pending.
    std::shared_ptr<const void> held_;
    std::int16_t ordinal_ = 0;
    memory_kind kind_ = memory_kind::pageable;
    bool scattered_ = false;
    bool behind_copies_ = false;
};

}  // namespace millrace::detail
