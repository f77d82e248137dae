#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/blocks.hpp"
#include "mpi/datatype.hpp"

namespace millrace::detail::mpi {

/// The program's buffer, count and datatype. It may be in any kind of memory.
struct buffer {
    MPI_Aint base = 0;  ///< An integer, since `MPI_BOTTOM` is null.
    MPI_Aint count = 0;
    const datatype* type = nullptr;
    std::size_t size = 0;  ///< In bytes, packed.

    [[nodiscard]] bool contiguous() const noexcept {
        return type->dense || count == 0 || (count == 1 && type->blocks == 1);
    }

    /// Its bytes, if it is contiguous.
    [[nodiscard]] segment range() const noexcept {
        return {reinterpret_cast<std::byte*>(base + type->data.lower), size};
    }
};

[[noreturn]] void fail_for_buffer(MPI_Count count, const datatype& type);

/// Checks the three arguments. The buffer starts `offset` bytes from `base`.
inline buffer buffer_of(const void* base, MPI_Count count, MPI_Datatype handle,
                        MPI_Aint offset = 0) {
    const datatype& type = type_of(handle);
    const buffer made{reinterpret_cast<MPI_Aint>(base) + offset, count, &type,
                      static_cast<std::size_t>(times(count, type.size))};
    if (count < 0 || !type.committed ||
        (is_predefined(base) && made.size != 0 && is_predefined(made.range().data))) [[unlikely]] {
        fail_for_buffer(count, type);
    }
    return made;
}

inline buffer buffer_of(segment bytes) {
    return {reinterpret_cast<MPI_Aint>(bytes.data), static_cast<MPI_Aint>(bytes.size),
            &type_of(MPI_BYTE), bytes.size};
}

/// Whether the CPU may copy all of it.
bool on_host(const buffer& bytes) noexcept;

/// Copies all of `from` to the start of `to`, whatever their datatypes and kinds of memory.
void copy(const buffer& from, const buffer& to);

/// Uninitialised host memory.
class scratch {
public:
    explicit scratch(std::size_t size)
        : bytes_{static_cast<std::byte*>(allocate_block(size)), size} {}
    scratch(const scratch&) = delete;
    scratch& operator=(const scratch&) = delete;
    ~scratch() { free_block(bytes_.data, bytes_.size); }

    [[nodiscard]] const segment& bytes() const noexcept { return bytes_; }

private:
    segment bytes_;
};

/// A buffer as the engine takes it: its own bytes, a list of its blocks, or a packed copy in host
/// memory. A copy is filled by `load` and written back by `store`, which otherwise do nothing.
class payload {
public:
    enum class form : std::uint8_t {
        any,         ///< The fastest. It is a copy only if the buffer is in host memory.
        range,       ///< One range.
        host_range,  ///< One range that the CPU may read and write.
        copy,        ///< A copy, whatever the buffer is.
    };

    payload() = default;
    explicit payload(const buffer& of, form as = form::any) { bind(of, as); }

    void bind(const buffer& of, form as = form::any) {
        if (of.contiguous() && as <= form::range) [[likely]] {
            range_ = of.range();
        } else {
            bind_indirectly(of, as);
        }
    }

    void load() const {
        if (indirect_) [[unlikely]] {
            load_copy();
        }
    }

    void store(std::size_t size = SIZE_MAX) const {
        if (indirect_) [[unlikely]] {
            store_copy(size);
        }
    }

    [[nodiscard]] segments list() const noexcept {
        return indirect_ && !indirect_->copy ? segments(indirect_->blocks) : segments(&range_, 1);
    }

    [[nodiscard]] segment range() const noexcept { return range_; }
    [[nodiscard]] std::size_t size() const noexcept { return range_.size; }

private:
    struct indirect : pooled {
        explicit indirect(const buffer& of) noexcept : original(of), type(*of.type) {}

        buffer original;
        ref<const datatype> type;  ///< The program may free its handle meanwhile.
        bool on_host = true;
        std::vector<segment> blocks;
        std::optional<scratch> copy;
    };

    void bind_indirectly(const buffer& of, form as);
    void load_copy() const;
    void store_copy(std::size_t size) const;

    segment range_;
    std::unique_ptr<indirect> indirect_;
};

}  // namespace millrace::detail::mpi
