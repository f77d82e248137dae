#pragma once

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <vector>

#include "base/error.hpp"
#include "base/units.hpp"
#include "memory/device.hpp"
#include "protocol/dice.hpp"

namespace millrace::test {

/// A GPU without a thread: ordinary memory that it calls its own, and copies that finish when the
/// dice say. A stream is a `bool` that turns true when its work is done.
class stepped_device final : public detail::device {
public:
    explicit stepped_device(dice& chance) : chance_(chance) {}

    void adopt(detail::segment range) {
        const std::uintptr_t base = detail::address_of(range.data);
        allocations_[base + range.size] = {detail::memory_kind::device, 0, base, range.size,
                                           allocations_.size() + 1};
    }

    /// Whether a job could finish now.
    [[nodiscard]] bool has_work() const noexcept {
        return std::ranges::any_of(work_, [](const work& each) { return each.may_finish(); });
    }

    std::size_t failure_odds = 0;  ///< One copy in this many fails, unless zero.
    bool failed = false;

    bool in_use() noexcept override { return true; }

    detail::memory_info classify(const void* address) noexcept override {
        const auto found = allocations_.upper_bound(detail::address_of(address));
        return found != allocations_.end() && found->second.base <= detail::address_of(address)
                   ? found->second
                   : detail::memory_info{};
    }

    std::unique_ptr<detail::copier> make_copier(detail::waker& /*wake*/) override {
        return std::make_unique<queue>(*this);
    }

    void synchronise_memops(const detail::memory_info& /*allocation*/) noexcept override {}
    error_code flush_nic_writes(int /*ordinal*/) override { return {}; }
    const std::byte* sample(int /*ordinal*/) override { return nullptr; }
    std::size_t nic_window(int /*ordinal*/) override { return detail::gib; }

    std::shared_ptr<void> pin_host(int /*ordinal*/, detail::segment /*range*/, bool /*read_only*/,
                                   error_code& /*ec*/) override {
        return std::make_shared<int>();
    }

    // It lacks the rest, as some real GPUs do.

    detail::ipc_handle export_ipc(const detail::memory_info& /*allocation*/,
                                  error_code& ec) override {
        ec = error::device_failure;
        return {};
    }
    std::shared_ptr<std::byte> import_ipc(int /*ordinal*/, const detail::ipc_handle& /*handle*/,
                                          std::uint64_t /*owners_gpu*/, error_code& ec) override {
        ec = error::device_failure;
        return nullptr;
    }
    detail::unique_fd export_dmabuf(int /*ordinal*/, detail::segment /*range*/,
                                    error_code& ec) override {
        ec = error::device_failure;
        return {};
    }
    std::shared_ptr<std::byte> allocate(int /*ordinal*/, std::size_t /*size*/,
                                        error_code& ec) override {
        ec = error::device_failure;
        return nullptr;
    }

private:
    using ranges = std::span<const detail::copy_range>;

    struct work {
        detail::device_job* job;
        std::vector<detail::copy_range> copies;
        std::vector<std::vector<std::byte>> taken;
        const bool* stream_done = nullptr;

        [[nodiscard]] bool may_finish() const noexcept {
            return stream_done == nullptr || *stream_done;
        }
    };

    class queue final : public detail::copier {
    public:
        explicit queue(stepped_device& of) : gpu_(of) {}

        void copy(int /*ordinal*/, detail::copy_direction /*direction*/, ranges list,
                  detail::device_job& job) override {
            gpu_.work_.push_back({&job, {list.begin(), list.end()}, {}});
        }

        void upload(int ordinal, ranges list, detail::device_job& job) override {
            copy(ordinal, {}, list, job);
            work& queued = gpu_.work_.back();
            for (detail::copy_range& range : queued.copies) {
                range.from = queued.taken.emplace_back(range.from, range.from + range.size).data();
            }
        }

        void download(int ordinal, ranges list, detail::device_job& job) override {
            copy(ordinal, {}, list, job);
        }

        void await_stream(CUstream_st* stream, std::optional<int> /*ordinal*/,
                          detail::device_job& job) override {
            gpu_.work_.push_back({&job, {}, {}, reinterpret_cast<const bool*>(stream)});
        }

        bool await_plain_copies(int /*ordinal*/, detail::device_job& /*job*/) override {
            return false;
        }

        void abandon_stream(detail::device_job& job) noexcept override {
            for (work& each : gpu_.work_) {
                each.stream_done = each.job == &job ? nullptr : each.stream_done;
            }
        }

        bool poll() override {
            const auto chosen = gpu_.work_.begin() +
                                static_cast<std::ptrdiff_t>(gpu_.chance_.below(gpu_.work_.size()));
            if (!chosen->may_finish() || gpu_.chance_.one_in(3)) {
                return false;
            }
            const work finished = std::move(*chosen);
            gpu_.work_.erase(chosen);
            const bool fails = gpu_.failure_odds != 0 && !finished.copies.empty() &&
                               gpu_.chance_.one_in(gpu_.failure_odds);
            gpu_.failed = gpu_.failed || fails;
            for (const detail::copy_range& range : finished.copies) {
                std::memcpy(range.to, range.from, fails ? range.size / 2 : range.size);
            }
            finished.job->on_device_done(fails ? error::device_failure : error_code{});
            return true;
        }

        [[nodiscard]] bool busy() const noexcept override { return !gpu_.work_.empty(); }
        bool arm() override { return !gpu_.has_work(); }

    private:
        stepped_device& gpu_;
    };

    dice& chance_;
    std::map<std::uintptr_t, detail::memory_info> allocations_;  ///< By where each ends.
    std::deque<work> work_;
};

}  // namespace millrace::test
