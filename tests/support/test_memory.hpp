#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

struct CUstream_st;

namespace millrace::test {

class simulated_device;

/// The allocators that an application may have used.
enum class buffer_kind : std::uint8_t {
    pageable,
    pinned,           ///< `cudaHostAlloc`.
    host_registered,  ///< `cudaHostRegister`.
    device,           ///< `cudaMalloc`.
    pooled,           ///< `cudaMallocAsync`.
    vmm,              ///< A range whose middle is the joint of two `cuMemCreate` segments.
    managed,          ///< `cudaMallocManaged`. Keep these small.
};

inline constexpr std::array all_buffer_kinds{
    buffer_kind::pageable, buffer_kind::pinned, buffer_kind::host_registered, buffer_kind::device,
    buffer_kind::pooled,   buffer_kind::vmm,    buffer_kind::managed};

/// The enumerator's name.
std::string_view to_string(buffer_kind kind) noexcept;

/// An application's stream. The destructor releases it and waits for it.
class test_stream {
public:
    virtual ~test_stream() = default;

    /// For `transfer_options::stream`.
    [[nodiscard]] virtual CUstream_st* handle() const noexcept = 0;

    /// Queues a kernel that runs until `release`, and only then writes `bytes` to `to`. One at a
    /// time. Allocate before it and free after it: on a real GPU both may wait for the kernel,
    /// which faults after 20 s.
    virtual void hold(std::byte* to, std::span<const std::byte> bytes) = 0;
    void hold() { hold(nullptr, {}); }

    /// As `hold`, with a kernel that leaves no room on the GPU for another.
    virtual void hold_whole_gpu() { hold(); }

    /// Lets the kernel end, without waiting for it to.
    virtual void release() = 0;
};

/// Memory of every kind, as an application has it. Thread-safe. Failures throw.
class test_memory {
public:
    virtual ~test_memory() = default;

    /// Its contents are unspecified. It is freed with its last owner, which must not outlive this.
    virtual std::shared_ptr<std::byte> allocate(buffer_kind kind, std::size_t size) = 0;

    /// Copies that have finished on return, and that wait for no stream.
    virtual void write(std::byte* to, std::span<const std::byte> bytes) = 0;
    virtual void read(const std::byte* from, std::span<std::byte> bytes) = 0;

    virtual std::unique_ptr<test_stream> make_stream() = 0;

    /// The legacy default stream, whose handle is null.
    virtual std::unique_ptr<test_stream> default_stream() = 0;

    /// Null on a real GPU.
    virtual simulated_device* simulation() noexcept { return nullptr; }
};

/// On a new simulated device, which the contexts created during its life use in place of CUDA.
/// It must outlive them.
std::unique_ptr<test_memory> simulated_memory();

/// On the first GPU, through a statically linked CUDA runtime. Null where there is no GPU or the
/// build has no CUDA. The call initialises CUDA, which does not survive `fork`.
std::unique_ptr<test_memory> gpu_memory();

}  // namespace millrace::test
