// An io_uring fixed buffer is a long-term pin of pages, and goes stale just as a NIC's does.

#include <liburing.h>
#include <malloc.h>

#include <cstring>
#include <future>
#include <numeric>

#include "base/text.hpp"
#include "cache_rig.hpp"
#include "page_changes.hpp"

namespace millrace::test {
namespace {

/// A NIC whose wire is a file.
class uring_registrar final : public detail::registrar {
public:
    uring_registrar() {
        int result = io_uring_queue_init(4, &ring_, 0);
        result = result != 0 ? result : io_uring_register_buffers_sparse(&ring_, slots);
        if (result != 0) {
            skip_program("io_uring is refused: " + detail::describe_errno(-result));
        }
        std::iota(free_.begin(), free_.end(), 0);
    }
    uring_registrar(const uring_registrar&) = delete;
    uring_registrar& operator=(const uring_registrar&) = delete;
    ~uring_registrar() override { io_uring_queue_exit(&ring_); }

    std::unique_ptr<detail::memory_region> register_range(segment range, detail::access /*rights*/,
                                                          const detail::memory_info& /*memory*/,
                                                          int& failure) override {
        const std::scoped_lock lock(mutex_);
        failure = free_.empty() ? ENOMEM : set(free_.back(), range);
        if (failure != 0) {
            return nullptr;
        }
        auto made = std::make_unique<region>(*this, free_.back());
        free_.pop_back();
        return made;
    }

    [[nodiscard]] bool may_reach_device(int /*ordinal*/) const noexcept override { return false; }

    /// Whether `value` fills what arrives, when `buffer` is sent or received through `pinned`.
    bool carries(const pin& pinned, segment buffer, detail::access role, int value) {
        const std::scoped_lock lock(mutex_);
        std::memset(expected_.data(), value, buffer.size);
        const auto size = static_cast<unsigned>(buffer.size);
        const auto slot = static_cast<int>(pinned.keys().local);
        if (role == sink) {
            must(pwrite(wire_.get(), expected_.data(), size, 0) == size, "pwrite");
            io_uring_prep_read_fixed(io_uring_get_sqe(&ring_), wire_.get(), buffer.data, size, 0,
                                     slot);
            return submit() == size && std::memcmp(buffer.data, expected_.data(), size) == 0;
        }
        io_uring_prep_write_fixed(io_uring_get_sqe(&ring_), wire_.get(), buffer.data, size, 0,
                                  slot);
        return submit() == size && pread(wire_.get(), arrived_.data(), size, 0) == size &&
               std::memcmp(arrived_.data(), expected_.data(), size) == 0;
    }

private:
    static constexpr unsigned slots = 1024;

    struct region final : detail::memory_region {
        region(uring_registrar& from, std::uint32_t slot) : owner(from) { keys = {slot, slot}; }
        region(const region&) = delete;
        region& operator=(const region&) = delete;

        ~region() override {
            const std::scoped_lock lock(owner.mutex_);
            owner.set(keys.local, {});
            owner.free_.push_back(keys.local);
        }

        uring_registrar& owner;
    };

    int set(std::uint32_t slot, segment range) {
        const iovec buffer{range.data, range.size};
        return std::max(0,
                        -io_uring_register_buffers_update_tag(&ring_, slot, &buffer, nullptr, 1));
    }

    long submit() {
        io_uring_cqe* done = nullptr;
        must(io_uring_submit(&ring_) == 1 && io_uring_wait_cqe(&ring_, &done) == 0, "io_uring");
        const int result = done->res;
        io_uring_cqe_seen(&ring_, done);
        return result;
    }

    std::mutex mutex_;
    io_uring ring_{};
    mapped_memory expected_{2 * probe_size};
    mapped_memory arrived_{2 * probe_size};
    detail::unique_fd wire_{memfd_create("wire", MFD_CLOEXEC)};
    std::vector<std::uint32_t> free_ = std::vector<std::uint32_t>(slots);
};

using uring_rig = basic_cache_rig<uring_registrar>;

class uring_probe final : public transfer_probe {
public:
    uring_probe(uring_rig& rig, detail::access role) : rig_(rig), role_(role) {}

    outcome transfer(segment buffer) override {
        value_ = (value_ % 255) + 1;
        // One byte is enough before the lookup, which should come as soon after a change as it can.
        *buffer.data = {};
        const pin pinned = rig_.use(buffer, role_);
        std::memset(buffer.data, role_ == source ? value_ : 0, buffer.size);
        const bool right = pinned && rig_.nic->carries(pinned, buffer, role_, value_);
        if (rig_.cache.needs_collecting()) {
            rig_.cache.collect();
        }
        return {right, pinned.tier()};
    }

    void invalidate(segment range) override { detail::registration_cache::invalidate(range); }

    std::shared_ptr<const void> vouch_for(segment range) override {
        return {this, [this, declared = rig_.declare(range, true)](const void* /*none*/) {
                    rig_.cache.retract(*declared);
                }};
    }

private:
    uring_rig& rig_;
    detail::access role_;
    int value_ = 0;
};

TEST_CASE("a real pin carries the new bytes after every way of changing pages", "[pins]") {
    skip_without_monitor();
    uring_rig rig;
    uring_probe probe(rig, GENERATE(source, sink));
    check_every_change(probe);
}

TEST_CASE("a real pin carries stale bytes when the pages under a registration change", "[pins]") {
    skip_without_monitor();
    uring_rig rig;
    uring_probe probe(rig, GENERATE(source, sink));
    check_control_goes_stale(probe);
}

TEST_CASE("a thread that wins the race for a freed address never gets the old pages", "[pins]") {
    skip_without_monitor();
    uring_rig rig;
    uring_probe probe(rig, source);
    CHECK(race_for_address(probe, 300).wrong == 0);
}

/// Returns how many transfers were wrong.
int churn(uring_rig& rig, std::uint32_t seed) {
    std::mt19937 random(seed);
    uring_probe probe(rig, seed % 2 == 0 ? source : sink);
    int wrong = 0;
    for (int round = 0; round < 100; ++round) {
        const std::size_t size = probe_size + (random() % probe_size);
        const auto use = [&](std::byte* data) {
            for (int again = 0; again < 2; ++again) {
                wrong += probe.transfer({data, size}).right ? 0 : 1;
            }
        };
        if (random() % 2 == 0) {
            use(std::make_unique_for_overwrite<std::byte[]>(size).get());  // NOLINT(*-c-arrays)
            malloc_trim(0);
            continue;
        }
        void* mapped = mmap(nullptr, size, read_write, private_anonymous, -1, 0);
        const segment range{static_cast<std::byte*>(mapped), size};
        use(range.data);
        if (error_code ec; random() % 4 == 0) {
            const auto declared = rig.cache.declare(range, nullptr, false, ec);
            use(range.data);
            rig.cache.retract(*declared);
        }
        discard(range);
        use(range.data);
        munmap(mapped, size);
        static_cast<void>(rig.counts());
    }
    return wrong;
}

TEST_CASE("threads that allocate, free and trim beside transfers all get the right bytes",
          "[pins]") {
    skip_without_monitor();
    const std::uint32_t seed = test_seed();
    CAPTURE(seed);
    std::array rigs{uring_rig(limited_to(mib, 2)), uring_rig(limited_to(2 * mib, 100))};
    std::vector<std::future<int>> threads(4);
    for (std::uint32_t i = 0; i < threads.size(); ++i) {
        threads[i] = std::async(std::launch::async, churn, std::ref(rigs[i / 2]), seed + i);
    }
    for (std::future<int>& thread : threads) {
        CHECK(thread.get() == 0);
    }
    for (const uring_rig& rig : rigs) {
        CHECK(rig.counts().hits > 0);
        CHECK(rig.counts().invalidations > 0);
    }
}

}  // namespace
}  // namespace millrace::test
