#pragma once

#include <atomic>
#include <cerrno>
#include <functional>
#include <map>
#include <mutex>

#include "memory/address_space.hpp"
#include "memory/registrar.hpp"

namespace millrace::test {

/// Pins nothing, and so says nothing about stale bytes: it records what the cache asks for. Keys
/// count up from one.
class counting_registrar final : public detail::registrar {
public:
    struct request {
        detail::interval range;
        detail::access rights{};
        detail::memory_info memory;
    };

    // Set before the registrar is used.
    std::size_t limit = SIZE_MAX;               ///< Of whole pages, as Linux counts them.
    std::function<int(const request&)> refuse;  ///< An errno, or zero.
    std::function<void()> on_deregister;
    bool reaches_device = true;
    bool loose_windows = false;

    std::unique_ptr<detail::memory_region> register_range(detail::segment range,
                                                          detail::access rights,
                                                          const detail::memory_info& memory,
                                                          int& failure) override {
        const request asked{detail::interval::of(range), rights, memory};
        if (const int refusal = refuse ? refuse(asked) : 0; refusal != 0) {
            failure = refusal;
            return nullptr;
        }
        const std::scoped_lock lock(mutex_);
        if (bytes_ + detail::pages_of(asked.range).size() > limit) {
            failure = ENOMEM;
            return nullptr;
        }
        bytes_ += detail::pages_of(asked.range).size();
        live_.emplace(++made_, asked);
        return std::make_unique<region>(*this, made_);
    }

    [[nodiscard]] bool may_reach_device(int /*ordinal*/) const noexcept override {
        return reaches_device;
    }

    [[nodiscard]] bool exposes_whole_regions() const noexcept override { return loose_windows; }

    [[nodiscard]] std::uint32_t made() const { return made_; }

    /// What is registered now, by key.
    [[nodiscard]] std::map<std::uint32_t, request> live() const {
        const std::scoped_lock lock(mutex_);
        return live_;
    }

private:
    struct region final : detail::memory_region {
        region(counting_registrar& from, std::uint32_t key) : owner(from) { keys = {key, key}; }
        region(const region&) = delete;
        region& operator=(const region&) = delete;

        ~region() override {
            if (owner.on_deregister) {
                owner.on_deregister();
            }
            const std::scoped_lock lock(owner.mutex_);
            owner.bytes_ -= detail::pages_of(owner.live_[keys.local].range).size();
            owner.live_.erase(keys.local);
        }

        counting_registrar& owner;
    };

    mutable std::mutex mutex_;
    std::map<std::uint32_t, request> live_;
    std::size_t bytes_ = 0;
    std::atomic<std::uint32_t> made_{0};
};

}  // namespace millrace::test
