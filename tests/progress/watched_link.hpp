#pragma once

#include <atomic>
#include <vector>

#include "rig/rig.hpp"
#include "transport/link.hpp"

namespace millrace::test {

/// A link to nowhere that counts what the engine does with it, and whose `shut` can be held up.
class watched_link final : public detail::link {
public:
    struct record {
        std::atomic<int> flushed{0};  ///< Frames that have left.
        std::atomic<int> polls{0};
        std::atomic<bool> armed{false};
        std::atomic<bool> shutting{false};
        std::atomic<bool> may_shut{true};
    };

    explicit watched_link(record& seen) : seen_(seen) {
        traits_.transport = transport::tcp;
        traits_.max_frame = frame_.size();
        traits_.eager_limit = kib;
        traits_.gathers = true;
    }
    watched_link(const watched_link&) = delete;
    watched_link& operator=(const watched_link&) = delete;
    ~watched_link() override { shut(); }

    std::byte* reserve(std::size_t /*size*/) override { return frame_.data(); }
    void commit(std::size_t /*size*/) override { ++frames_; }
    void flush() override { seen_.flushed = frames_; }
    bool poll(detail::link_handler& /*handler*/) override {
        ++seen_.polls;
        return false;
    }
    bool arm() override { return seen_.armed = true; }
    void disarm(bool /*signalled*/) override { seen_.armed = false; }
    [[nodiscard]] detail::link_descriptors descriptors() const noexcept override { return {}; }
    bool hang_up() noexcept override { return true; }
    void shut() noexcept override {
        seen_.shutting = true;
        seen_.may_shut.wait(false);
    }

private:
    record& seen_;
    std::vector<std::byte> frame_ = std::vector<std::byte>(2 * kib);
    int frames_ = 0;
};

}  // namespace millrace::test
