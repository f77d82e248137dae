#pragma once

#include <deque>
#include <functional>
#include <map>
#include <vector>

#include "protocol/dice.hpp"
#include "transport/link.hpp"

namespace millrace::test {

/// A NIC's table of registrations, which now and then refuses one.
class simulated_nic final : public detail::registrar {
public:
    simulated_nic(dice& chance, bool reaches_devices)
        : chance_(chance), reaches_(reaches_devices) {}

    std::unique_ptr<detail::memory_region> register_range(detail::segment range,
                                                          detail::access rights,
                                                          const detail::memory_info& memory,
                                                          int& failure) override;
    [[nodiscard]] bool may_reach_device(int /*ordinal*/) const noexcept override {
        return reaches_;
    }

    [[nodiscard]] bool permits(std::uint32_t key, std::uintptr_t address, std::size_t size,
                               detail::access rights) const;
    [[nodiscard]] std::size_t registered() const noexcept { return regions_.size(); }

private:
    struct region;

    dice& chance_;
    bool reaches_;
    std::uint32_t next_key_ = 1;
    std::map<std::uint32_t, std::pair<detail::segment, detail::access>> regions_;
};

/// One end of a link whose delays, room and refusals come from the dice. It takes the traits of any
/// real link, and keeps to the least that the interface promises.
class simulated_link final : public detail::link {
public:
    /// What both ends share, and what outlives them.
    struct cable {
        struct item {
            std::vector<std::byte> frame;
            std::vector<detail::segment> payload;  ///< Of a stream: read only on delivery.
            std::vector<std::byte> detached{};
        };
        struct end {
            std::deque<item> sent;
            std::size_t visible = 0;  ///< How many of those have been flushed.
            bool shut = false;
            bool stream_done = false;
            std::shared_ptr<simulated_nic> nic;
            std::map<std::uint64_t, std::shared_ptr<detail::shared_block>> shared;
            simulated_link* live = nullptr;
            std::function<void(detail::frame_view)> on_delivery;
            std::function<void()> on_shut;
        };

        std::array<end, 2> ends;
        std::size_t room = 8;  ///< In frames.
        bool cut = false;      ///< Both ends hear of it.
        bool frozen = false;   ///< Nothing moves, and nobody hears.
    };

    simulated_link(cable& between, std::size_t side, detail::link_traits traits, dice& chance,
                   verdict& judge);
    simulated_link(const simulated_link&) = delete;
    simulated_link& operator=(const simulated_link&) = delete;
    ~simulated_link() override { shut(); }

    /// Whether a descriptor would be ready.
    [[nodiscard]] bool ready() const noexcept;

    std::byte* reserve(std::size_t size) override;
    void commit(std::size_t size) override;
    void flush() override;
    bool poll(detail::link_handler& handler) override;
    bool arm() override { return armed_ = !ready(); }
    void disarm(bool /*signalled*/) override { armed_ = false; }
    [[nodiscard]] detail::link_descriptors descriptors() const noexcept override { return {}; }
    bool hang_up() noexcept override {
        shut();
        return chance_.one_in(2);
    }
    void shut() noexcept override;
    void read(std::span<const detail::read_range> ranges,
              const std::shared_ptr<detail::shared_block>& block, detail::read_job& job) override;
    void write_remote(std::span<const detail::read_range> ranges, bool read_back,
                      detail::read_job& job) override;
    void send_stream(detail::frame_view frame, detail::segments payload) override;
    void receive_stream(detail::segments room) override { room_.assign(room.begin(), room.end()); }
    void detach_sent_stream() override;
    void detach_received_stream() override { room_ = {{nullptr, SIZE_MAX}}; }
    bool share(const detail::shared_block& block) override;
    void unshare(std::uint64_t id) override { own_.shared.erase(id); }
    std::shared_ptr<detail::shared_block> mapped(std::uint64_t id) override;
    [[nodiscard]] bool peer_gave_up() const noexcept override { return peer_.shut; }

private:
    struct queued_read {
        std::vector<detail::read_range> ranges;
        std::shared_ptr<detail::shared_block> block;
        detail::read_job* job;
        bool writes = false;
    };

    [[nodiscard]] bool down() const noexcept { return cable_.cut || peer_.shut; }
    bool deliver(detail::link_handler& handler);
    void advance_read();

    cable& cable_;
    cable::end& own_;
    cable::end& peer_;
    dice& chance_;
    verdict& judge_;
    bool armed_ = false;
    bool wants_room_ = false;
    std::vector<std::byte> reserved_;
    std::vector<detail::segment> room_;
    std::deque<queued_read> reads_;
};

}  // namespace millrace::test
