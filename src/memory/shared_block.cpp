#include "memory/shared_block.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <cerrno>

#include "base/engine_hold.hpp"
#include "base/error.hpp"
#include "base/units.hpp"
#include "memory/address_space.hpp"
#include "memory/device.hpp"

namespace millrace::detail {
namespace {

std::atomic<std::uint64_t> next_id{1};

std::byte* map_shared(int fd, std::size_t size, bool writable) {
    void* at = mmap(nullptr, size, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, fd, 0);
    if (at == MAP_FAILED) {
        return nullptr;
    }
    madvise(at, size, MADV_HUGEPAGE);  // Honoured only where the administrator allows it.
    return static_cast<std::byte*>(at);
}

}  // namespace

shared_block::shared_block(unique_fd fd, segment range, bool writable) noexcept
    : fd_(std::move(fd)), range_(range), id_(next_id++), writable_(writable) {}

shared_block::~shared_block() {
    device_pin_.reset();
    munmap(range_.data, range_.size);
}

std::shared_ptr<shared_block> shared_block::create(std::size_t size, error_code& ec) {
    // A memfd is not charged until it is touched, so an impossible size would end the process then.
    const std::size_t page = page_size();
    const std::size_t installed = page * static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES));
    if (size > installed) {
        ec = make_error(error::out_of_resources, "cannot allocate ", format_bytes(size),
                        ": this machine has ", format_bytes(installed));
        return nullptr;
    }
    size = round_up(std::max<std::size_t>(size, 1), page);
    unique_fd fd(memfd_create("millrace", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    std::byte* data = nullptr;
    if (fd && ftruncate(fd.get(), static_cast<off_t>(size)) == 0 &&
        fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0) {
        data = map_shared(fd.get(), size, true);
    }
    if (data == nullptr) {
        const int cause = errno;
        ec = system_failure(error::out_of_resources,
                            concat("cannot allocate ", format_bytes(size), " of shared memory"),
                            cause);
        return nullptr;
    }
    return std::shared_ptr<shared_block>(new shared_block(std::move(fd), {data, size}, true));
}

std::shared_ptr<shared_block> shared_block::map(const unique_fd& fd, std::size_t size,
                                                bool writable, error_code& ec) {
    // Touching a mapping past the end of its file raises SIGBUS.
    struct stat file{};
    const int seals = fcntl(fd.get(), F_GET_SEALS);
    if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(fd.get(), &file) != 0 || size == 0 ||
        static_cast<std::size_t>(file.st_size) < size) {
        ec = make_error(error::protocol_violation,
                        "the peer's shared memory is unsealed or shorter than it claims");
        return nullptr;
    }
    std::byte* data = map_shared(fd.get(), size, writable);
    if (data == nullptr) {
        ec = system_failure(error::out_of_resources, "cannot map the peer's shared memory", errno);
        return nullptr;
    }
    return std::shared_ptr<shared_block>(new shared_block({}, {data, size}, writable));
}

error_code shared_block::pin_for(device& gpu, int ordinal) {
    error_code ec;
    MILLRACE_ASSERT(!engine_hold::held());
    if (const std::scoped_lock lock(pinning_); !pin_tried_) {
        device_pin_ = gpu.pin_host(ordinal, range_, !writable_, ec);
        pin_tried_ = true;
    }
    return ec;
}

}  // namespace millrace::detail
