#include "side.hpp"

#include <unistd.h>

#include <algorithm>
#include <functional>
#include <stdexcept>

#include "binding.hpp"
#include "gpu.hpp"
#include "text.hpp"

namespace millrace::bench {
namespace {

std::vector<direction> directions(const plan& wanted, role who) {
    std::vector ways{direction::outgoing, direction::incoming};
    if (who == role::receiver) {
        std::ranges::reverse(ways);
    }
    ways.resize(wanted.mode == mode::latency ? 2 : trials_of(wanted).front().ways);
    return ways;
}

/// Linux would grant the memory, and then kill the process that touches it.
void require_room(std::size_t bytes) {
    const auto installed = static_cast<std::size_t>(::sysconf(_SC_PHYS_PAGES)) *
                           static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
    if (bytes > installed) {
        throw std::runtime_error(concat("the buffers need ", bytes >> 20, " MiB and this host has ",
                                        installed >> 20,
                                        " MiB; lower --size, --depth or --blocks"));
    }
}

void add_once(std::vector<std::string>& names, std::string text) {
    if (std::ranges::find(names, text) == names.end()) {
        names.push_back(std::move(text));
    }
}

std::string joined(const std::vector<std::string>& names) {
    std::string text;
    for (const std::string& each : names) {
        text += text.empty() ? each : '+' + each;
    }
    return text;
}

std::uint64_t uses_of(const std::string& reason, const statistics& counted) {
    const auto found = std::ranges::find(counted.fallbacks, reason, &fallback::reason);
    return found == counted.fallbacks.end() ? 0 : found->uses;
}

}  // namespace

void open_gpu(const plan& wanted, role who) {
    memory_kind kind = wanted.of(who).memory;
    if (wanted.baseline && who == role::sender && !needs_cuda(kind)) {
        kind = wanted.receiver.memory;
    }
    if (!needs_cuda(kind) && !wanted.init_cuda && !wanted.busy_gpu()) {
        return;
    }
    try {
        gpu::open(wanted.of(who).gpu);
    } catch (const std::runtime_error& problem) {
        const char* const flag = wanted.init_cuda ? "--init-cuda" : "--busy gpu";
        throw std::runtime_error(concat(needs_cuda(kind) ? concat(name(kind), " memory") : flag,
                                        " needs a GPU, but ", problem.what()));
    }
}

side::side(const plan& wanted, role who, const context& owner, const endpoint& peer,
           boost::asio::io_context& io)
    : who_(who), mode_(wanted.mode), context_(owner), peer_(peer) {
    // Threads inherit a binding, so the library's and CUDA's are started first. Pages go to the
    // node that first touches them, so memory comes after.
    open_gpu(wanted, who);
    if (wanted.busy_gpu()) {
        other_work_.occupy_gpu(wanted.of(who).gpu);
    }
    if (const auto core = wanted.of(who).core) {
        bind_this_thread(*core);
    }
    allocate(wanted);
    if (wanted.busy_gpu() && who == role::sender) {
        other_work_.calibrate();
    }
    if (wanted.busy_cores()) {
        other_work_.occupy_cores(wanted.of(who).core.has_value());
    }
    if (wanted.api == api::request) {
        driver_ = make_request_driver(peer);
    } else if (wanted.api == api::callback) {
        driver_ = make_callback_driver(peer, io);
    } else {
        driver_ = make_coroutine_driver(peer, io);
    }
}

void side::allocate(const plan& wanted) {
    const memory_kind kind = wanted.of(who_).memory;
    const auto ways = directions(wanted, who_);
    for (const direction way : ways) {
        std::size_t size = 0;
        std::size_t bounce_size = 0;
        for (const trial& setting : trials_of(wanted)) {
            size = std::max(size, layout::extent(setting, way));
            bounce_size = std::max(bounce_size, bounce_extent(setting));
        }
        require_room(size * ways.size());
        storage made{way, region(context_, kind, size), std::nullopt};
        if (kind == memory_kind::by_hand) {
            made.bounce.emplace(context_, memory_kind::pinned, bounce_size);
        }
        if (wanted.register_memory && kind != memory_kind::allocated) {
            (made.bounce ? *made.bounce : made.buffer).register_with(context_);
        }
        storage_.push_back(std::move(made));
    }
}

/// The bytes go from the sender to the receiver, so the first writes and the second reads.
void side::share_region() {
    constexpr std::uint64_t region_tag = std::uint64_t{1} << 62U;
    const auto bytes = boost::asio::buffer(&theirs_, sizeof theirs_);
    if ((mode_ == mode::write) == (who_ == role::sender)) {
        peer_.receive(region_tag, bytes);
        return;
    }
    const region& buffer = storage_.front().buffer;
    granted_ = peer_.expose(boost::asio::buffer(buffer.data(), buffer.size()),
                            mode_ == mode::read ? permission::read : permission::read_write);
    theirs_ = granted_.region();
    peer_.send(region_tag, bytes);
}

void side::select(const trial& setting) {
    flows_.clear();
    for (const auto& [way, buffer, bounce] : storage_) {
        flows_.emplace_back(setting, way, buffer.data(), bounce ? bounce->data() : nullptr, seen_);
    }
    if (mode_ >= mode::read) {
        if (theirs_.size() == 0) {
            share_region();
        }
        flows_.front().aim_at(theirs_);
    }
    seen_ = {};
    other_work_.restart();
    before_ = context_.statistics();
}

pattern side::payload(direction way) const {
    const bool from_sender = (who_ == role::sender) == (way == direction::outgoing);
    return pattern(round_ * 2 + (from_sender ? 0 : 1));
}

void side::prepare(std::uint64_t round, std::size_t messages) {
    round_ = round;
    messages_ = messages;
    for (std::size_t index = 0; index < flows_.size(); ++index) {
        flows_[index].begin_round(messages);
        if (flows_[index].sends()) {
            region& buffer = storage_[index].buffer;
            flows_[index].slots().fill(buffer.host_view(), payload(direction::outgoing));
            buffer.upload(flows_[index].slots().extent());
        }
    }
}

void side::transfer(histogram* round_trips) {
    other_work_.begin_span();
    if (mode_ == mode::latency) {
        driver_->alternate(flows_.front(), flows_.back(), round_trips);
    } else if (!granted_) {
        driver_->stream(flows_);
    }
    other_work_.end_span();
}

void side::verify() {
    for (std::size_t index = 0; index < flows_.size(); ++index) {
        if (!flows_[index].sends()) {
            region& buffer = storage_[index].buffer;
            buffer.download(flows_[index].slots().extent());
            flows_[index].slots().check(buffer.host_view(), payload(direction::incoming),
                                        messages_);
        }
    }
}

side_result side::result() const {
    auto paths = seen_.paths;
    std::ranges::sort(paths, std::greater{}, &path_count::messages);
    std::vector<std::string> routes;
    std::vector<std::string> tiers;
    for (const path_count& each : paths) {
        add_once(routes, to_string(path{each.path.transport, each.path.protocol, tier::none}));
        add_once(tiers, std::string(to_string(each.path.tier)));
    }
    const statistics now = context_.statistics();
    side_result seen;
    seen.path = joined(routes);
    seen.tier = joined(tiers);
    seen.kernel_pace = other_work_.pace();
    seen.hits = now.hits - before_.hits;
    seen.misses = now.misses - before_.misses;
    if (const auto posts = spread_of(seen_.post_us)) {
        seen.post_us = posts->median;
    }
    for (const auto& [reason, uses] : now.fallbacks) {
        // A reason that is counted once was found while setting up, and still holds.
        if (uses == 1 || uses > uses_of(reason, before_)) {
            seen.fallbacks.push_back(reason);
        }
    }
    return seen;
}

}  // namespace millrace::bench
