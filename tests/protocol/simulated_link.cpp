#include "protocol/simulated_link.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/units.hpp"
#include "protocol/wire.hpp"

namespace millrace::test {

using namespace detail;

struct simulated_nic::region final : memory_region {
    explicit region(simulated_nic& of) : nic(of) {}
    region(const region&) = delete;
    region& operator=(const region&) = delete;
    ~region() override { nic.regions_.erase(keys.local); }

    simulated_nic& nic;
};

std::unique_ptr<memory_region> simulated_nic::register_range(segment range, detail::access rights,
                                                             const memory_info& /*memory*/,
                                                             int& failure) {
    if (chance_.one_in(5)) {
        failure = chance_.pick({ENOMEM, EFAULT});
        return nullptr;
    }
    auto made = std::make_unique<region>(*this);
    made->keys = {next_key_, next_key_};
    regions_[next_key_++] = {range, rights};
    return made;
}

bool simulated_nic::permits(std::uint32_t key, std::uintptr_t address, std::size_t size,
                            detail::access rights) const {
    const auto found = regions_.find(key);
    if (found == regions_.end()) {
        return false;
    }
    const auto& [range, granted] = found->second;
    return allows(granted, rights) &&
           wire::within(address - address_of(range.data), size, range.size);
}

simulated_link::simulated_link(cable& between, std::size_t side, link_traits traits, dice& chance,
                               verdict& judge)
    : cable_(between),
      own_(between.ends.at(side)),
      peer_(between.ends.at(1 - side)),
      chance_(chance),
      judge_(judge) {
    traits_ = std::move(traits);
    traits_.domain = own_.nic;
    own_.live = this;
}

bool simulated_link::ready() const noexcept {
    return !cable_.frozen && (down() || peer_.visible != 0 || own_.stream_done || !reads_.empty() ||
                              (wants_room_ && own_.sent.size() < cable_.room));
}

std::byte* simulated_link::reserve(std::size_t size) {
    judge_.expect(!armed_ && !own_.shut, "a link was used while armed or shut");
    judge_.expect(size != 0 && size <= traits_.max_frame, "a frame does not fit the link");
    if (own_.sent.size() >= cable_.room) {
        wants_room_ = true;
        flush();
        return nullptr;
    }
    reserved_.resize(size);
    return reserved_.data();
}

void simulated_link::commit(std::size_t size) {
    judge_.expect(size == reserved_.size(), "what was committed is not what was reserved");
    own_.sent.push_back({std::move(reserved_), {}});
    reserved_.clear();
}

void simulated_link::flush() {
    own_.visible = own_.sent.size();
}

void simulated_link::send_stream(frame_view frame, segments payload) {
    judge_.expect(traits_.streams && !armed_, "a stream went to a link that cannot take it");
    own_.sent.push_back({{frame.begin(), frame.end()}, {payload.begin(), payload.end()}});
}

void simulated_link::detach_sent_stream() {
    for (cable::item& each : own_.sent) {
        if (!each.payload.empty() && each.detached.empty()) {
            for (const segment part : each.payload) {
                each.detached.insert(each.detached.end(), part.data, part.data + part.size);
            }
            each.payload = {{each.detached.data(), each.detached.size()}};
        }
    }
}

bool simulated_link::poll(link_handler& handler) {
    judge_.expect(!armed_ && !own_.shut, "a link was polled while armed or shut");
    if (!ready() || chance_.one_in(4)) {
        return false;
    }
    wants_room_ = wants_room_ && own_.sent.size() >= cable_.room;
    if (own_.stream_done && chance_.one_in(2)) {
        own_.stream_done = false;
        handler.on_stream_sent();
    }
    for (std::size_t count = chance_.below(5); count != 0 && peer_.visible != 0; --count) {
        if (!deliver(handler)) {
            return true;
        }
    }
    if (down() && peer_.visible == 0) {
        handler.on_link_down(error::peer_lost);
    } else if (!reads_.empty() && !down()) {
        advance_read();
    }
    return true;
}

bool simulated_link::deliver(link_handler& handler) {
    const cable::item next = std::move(peer_.sent.front());
    peer_.sent.pop_front();
    --peer_.visible;
    if (own_.on_delivery) {
        own_.on_delivery(next.frame);
    }
    room_.clear();
    if (!handler.on_frame(next.frame)) {
        return false;
    }
    if (!next.payload.empty()) {
        std::vector<std::byte> bytes;
        for (const segment part : next.payload) {
            bytes.insert(bytes.end(), part.data, part.data + part.size);
        }
        std::size_t done = 0;
        for (const segment part : room_) {
            if (part.data != nullptr) {
                std::memcpy(part.data, bytes.data() + done,
                            std::min(part.size, bytes.size() - done));
            }
            done += std::min(part.size, bytes.size() - done);
        }
        judge_.expect(done == bytes.size(), "a stream had no room");
        peer_.stream_done = true;
        handler.on_stream_received();
    }
    return true;
}

void simulated_link::read(std::span<const read_range> ranges,
                          const std::shared_ptr<shared_block>& block, read_job& job) {
    judge_.expect(!armed_ && (block ? traits_.maps : traits_.reads),
                  "the link cannot do this read");
    reads_.push_back({{ranges.begin(), ranges.end()}, block, &job});
}

void simulated_link::write_remote(std::span<const read_range> ranges, bool /*read_back*/,
                                  read_job& job) {
    judge_.expect(!armed_ && own_.nic, "the link cannot do this write");
    reads_.push_back({{ranges.begin(), ranges.end()}, nullptr, &job, true});
}

// One range at a time, and not in the order queued.
void simulated_link::advance_read() {
    const auto chosen = reads_.begin() + static_cast<std::ptrdiff_t>(chance_.below(reads_.size()));
    const bool refused = !own_.nic && !chosen->block && chance_.one_in(20);
    if (!refused) {
        const read_range range = chosen->ranges.back();
        chosen->ranges.pop_back();
        using detail::access;
        const bool writes = chosen->writes;
        const bool permitted =
            !own_.nic || (own_.nic->permits(range.local_key, address_of(range.to), range.size,
                                            writes ? access::source : access::sink) &&
                          peer_.nic->permits(range.remote_key, range.from, range.size,
                                             writes ? access::both : access::source));
        judge_.expect(permitted, "a read or write used memory that is not registered");
        std::byte* const there =
            chosen->block ? chosen->block->data() + range.from : pointer_to(range.from);
        std::memcpy(writes ? there : range.to, writes ? range.to : there, range.size);
    }
    if (refused || chosen->ranges.empty()) {
        read_job& job = *chosen->job;
        reads_.erase(chosen);
        job.on_read_done(!refused);
    }
}

bool simulated_link::share(const shared_block& block) {
    if (!own_.shared.contains(block.id())) {
        if (chance_.one_in(10)) {
            return false;
        }
        error_code ec;
        own_.shared[block.id()] =
            chance_.one_in(10)
                ? nullptr
                : shared_block::map(unique_fd(dup(block.descriptor())), block.size(), false, ec);
    }
    return true;
}

std::shared_ptr<shared_block> simulated_link::mapped(std::uint64_t id) {
    const auto found = peer_.shared.find(id);
    return found != peer_.shared.end() ? found->second : nullptr;
}

void simulated_link::shut() noexcept {
    if (std::exchange(own_.shut, true)) {
        return;
    }
    // What is behind an unfinished stream is lost with it, and the rest may be.
    const auto stream =
        std::ranges::find_if(own_.sent, [](const auto& item) { return !item.payload.empty(); });
    own_.visible = std::min(own_.visible, static_cast<std::size_t>(stream - own_.sent.begin()));
    own_.visible -= chance_.one_in(2) ? chance_.below(own_.visible + 1) : 0;
    own_.live = nullptr;
    reads_.clear();
    if (own_.on_shut) {
        own_.on_shut();
    }
}

}  // namespace millrace::test
