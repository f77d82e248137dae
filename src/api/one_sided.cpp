#include <sodium.h>

#include <millrace/endpoint.hpp>

#include "api/core.hpp"
#include "api/endpoint.hpp"
#include "protocol/access_queue.hpp"
#include "protocol/grant_table.hpp"

namespace millrace {
namespace detail {

struct region_access {
    static remote_region make(std::uint64_t grant, std::size_t size) noexcept {
        remote_region made;
        made.grant_ = grant;
        made.size_ = size;
        return made;
    }

    static remote_range range_of(const remote_region& region) noexcept {
        return {region.grant_, region.offset_, {}};
    }
};

namespace {

class grant_state final : public handle {
public:
    explicit grant_state(std::shared_ptr<channel> of)
        : handle(of->owner()), endpoint_(std::move(of)) {}

    [[nodiscard]] connection& peer() const noexcept { return connection_of(*endpoint_); }
    [[nodiscard]] std::uint64_t id() const noexcept { return id_; }

private:
    /// Random, so that a region from another endpoint, or from before a restart, names nothing.
    static std::uint64_t new_id() {
        std::uint64_t id = 0;
        randombytes_buf(&id, sizeof id);
        return id | 1U;
    }

    std::shared_ptr<channel> endpoint_;
    std::uint64_t id_ = new_id();
};

/// Lays the chosen blocks out, and checks the order against `size` bytes of this side's.
error_code complete_order(access_order& order, const remote_region& region,
                          std::optional<block_choice> chosen, std::size_t size) {
    error_code ec;
    if (chosen) {
        order.theirs.layout = copy_layout(*chosen, ec);
    }
    const std::size_t theirs = chosen ? chosen->indices.size() * chosen->block_size : region.size();
    if (!ec && theirs != size) {
        ec = make_error(error::invalid_argument, "the region has ", theirs,
                        " bytes and the buffer ", size);
    } else if (!ec && !order.theirs.layout.fits(size, region.size())) {
        ec = make_error(error::access_denied, "block ", std::ranges::max(chosen->indices),
                        " is not among the ", region.size() / chosen->block_size, " of its region");
    }
    return ec;
}

std::size_t size_of(segments list) noexcept {
    std::size_t size = 0;
    for (const segment part : list) {
        size += part.size;
    }
    return size;
}

std::size_t size_of(const segment_blocks& list) noexcept {
    return list.chosen.indices.size() * list.chosen.block_size;
}

template <class List>
void begin_access(channel& state, operation& done, permission way, const remote_region& theirs,
                  std::optional<block_choice> chosen, const List& ours,
                  const transfer_options& how) {
    access_order order{way, region_access::range_of(theirs), how.notify};
    if (const error_code ec = complete_order(order, theirs, chosen, size_of(ours))) {
        core::reject(done, ec);
        return;
    }
    state.owner()->start(
        done, ours, how, [&](engine& /*held*/, buffer_list&& bytes, const conditions& terms) {
            connection_of(state).access(done, std::move(order), std::move(bytes), terms);
        });
}

error_code open(const grant_state& made, segment memory, permission rights) {
    core& in = *made.owner();
    if (in.inherited()) {
        return core::inheritance();
    }
    if (rights < permission::read || rights > permission::read_write) {
        return explain(error::invalid_argument, "that is no permission");
    }
    error_code ec;
    buffer_list pool({&memory, 1}, memory_hint::unknown, in.gpu, in.cache, ec);
    if (ec) {
        return ec;
    }
    const link_traits link = [&] {
        const driver::session held(in.drive);
        return made.peer().bulk_lane().traits();
    }();
    std::vector<pin> pins = nic_grant::pin_all(in.cache, link, pool, rights);
    if (link.domain && pins.empty() && pool.size() != 0) {
        in.fallbacks.note("a grant is served by its owner, as the NIC cannot be let reach it");
    }
    const driver::session held(in.drive);
    ec = made.peer().refusal();
    if (!ec && made.peer().is_open()) {  // Otherwise it has just failed, and nothing is granted.
        made.peer().grants().add(made.id(), std::move(pool), rights, std::move(pins));
    }
    return ec;
}

}  // namespace

void start_access::begin(channel& state, operation& done, permission way,
                         const remote_region& theirs, std::optional<block_choice> chosen,
                         segments ours, const transfer_options& how) {
    begin_access(state, done, way, theirs, chosen, ours, how);
}

void start_access::begin(channel& state, operation& done, permission way,
                         const remote_region& theirs, std::optional<block_choice> chosen,
                         const segment_blocks& ours, const transfer_options& how) {
    begin_access(state, done, way, theirs, chosen, ours, how);
}

void start_revoke::operator()(handle& state, operation& done, const transfer_options& how) const {
    const auto& of = static_cast<grant_state&>(state);
    const time_point now = time_point::clock::now();
    state.owner()->start(done, how, [&](engine& /*held*/, const conditions& terms) {
        of.peer().grants().revoke(done, of.id(), terms.deadline, now);
    });
}

}  // namespace detail

grant& grant::operator=(grant&& other) noexcept {
    grant old(std::move(other));
    state_.swap(old.state_);
    std::swap(region_, old.region_);
    return *this;
}

grant::~grant() {
    if (!state_ || state_->owner()->inherited()) {
        return;
    }
    detail::core& in = *state_->owner();
    error_code ec = error::closed;
    if (!in.thread.is_current()) {
        revoke(ec);
    }
    // Out of memory, or on the one thread that must not sleep. The memory has to come back anyway.
    for (detail::connection& peer = static_cast<detail::grant_state&>(*state_).peer(); ec;
         in.drive.turn()) {
        const detail::driver::session held(in.drive);
        peer.abort();
        ec = peer.closed() ? error_code() : ec;
    }
}

grant endpoint::expose(boost::asio::mutable_buffer memory, permission rights,
                       error_code& ec) const {
    grant made;
    try {
        if (!state_) {
            ec = detail::explain(error::invalid_argument, "the handle is empty");
            return made;
        }
        auto state = std::make_shared<detail::grant_state>(state_);
        ec = detail::open(*state, detail::to_segment(memory), rights);
        if (!ec) {
            made.region_ = detail::region_access::make(state->id(), memory.size());
            made.state_ = std::move(state);
        }
    } catch (const std::bad_alloc&) {
        ec = error::out_of_resources;
    }
    return made;
}

grant endpoint::expose(boost::asio::const_buffer memory, permission rights, error_code& ec) const {
    if (rights != permission::read) {
        ec = detail::explain(error::invalid_argument, "a constant buffer can only be read");
        return {};
    }
    const detail::segment bytes = detail::to_segment(memory);
    return expose(boost::asio::mutable_buffer(bytes.data, bytes.size), rights, ec);
}

grant endpoint::expose(boost::asio::mutable_buffer memory, permission rights) const {
    return detail::or_throw([&](error_code& ec) { return expose(memory, rights, ec); });
}

grant endpoint::expose(boost::asio::const_buffer memory, permission rights) const {
    return detail::or_throw([&](error_code& ec) { return expose(memory, rights, ec); });
}

}  // namespace millrace
