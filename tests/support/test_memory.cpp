#include "support/test_memory.hpp"

#include <vector>

#include "support/simulated_device.hpp"

namespace millrace::test {
namespace {

using detail::memory_kind;

class simulated_stream final : public test_stream {
public:
    simulated_stream(simulated_device& gpu, CUstream_st* handle) : gpu_(gpu), handle_(handle) {}
    ~simulated_stream() override { gpu_.release(handle_); }

    [[nodiscard]] CUstream_st* handle() const noexcept override { return handle_; }

    void hold(std::byte* to, std::span<const std::byte> bytes) override {
        gpu_.hold(handle_, [&gpu = gpu_, to, kept = std::vector(bytes.begin(), bytes.end())] {
            gpu.write(to, kept);
        });
    }

    void release() override { gpu_.release(handle_); }

private:
    simulated_device& gpu_;
    CUstream_st* handle_;
};

class simulated final : public test_memory {
public:
    std::shared_ptr<std::byte> allocate(buffer_kind kind, std::size_t size) override {
        switch (kind) {
            case buffer_kind::pageable: {
                const auto bytes = std::make_shared<std::vector<std::byte>>(size + 1);
                return {bytes, bytes->data()};
            }
            case buffer_kind::pinned:
                return gpu_.make(memory_kind::pinned, size);
            case buffer_kind::host_registered:
                return gpu_.make(memory_kind::host_registered, size);
            case buffer_kind::device:
                return gpu_.make(memory_kind::device, size);
            case buffer_kind::pooled:
                return gpu_.make(memory_kind::device_pooled, size);
            case buffer_kind::vmm: {
                const auto range = gpu_.make(memory_kind::device_pooled, size + 2, 0, 2);
                return {range, range.get() + gpu_.classify(range.get()).size - size / 2};
            }
            case buffer_kind::managed:
                return gpu_.make(memory_kind::managed, size);
        }
        return nullptr;
    }

    void write(std::byte* to, std::span<const std::byte> bytes) override { gpu_.write(to, bytes); }

    void read(const std::byte* from, std::span<std::byte> bytes) override {
        gpu_.read(from, bytes);
    }

    std::unique_ptr<test_stream> make_stream() override {
        return std::make_unique<simulated_stream>(gpu_, gpu_.make_stream());
    }

    std::unique_ptr<test_stream> default_stream() override {
        return std::make_unique<simulated_stream>(gpu_, nullptr);
    }

    simulated_device* simulation() noexcept override { return &gpu_; }

private:
    simulated_device gpu_;
    device_substitution substitution_{gpu_};
};

}  // namespace

std::string_view to_string(buffer_kind kind) noexcept {
    constexpr std::array names{"pageable", "pinned", "host_registered", "device",
                               "pooled",   "vmm",    "managed"};
    return names[static_cast<std::size_t>(kind)];
}

std::unique_ptr<test_memory> simulated_memory() {
    return std::make_unique<simulated>();
}

#ifndef MILLRACE_TEST_WITH_CUDA
std::unique_ptr<test_memory> gpu_memory() {
    return nullptr;
}
#endif

}  // namespace millrace::test
