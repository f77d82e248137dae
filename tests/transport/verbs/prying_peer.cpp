// A peer without the key, and without an engine: it has the NIC read and write whatever it likes.

#include <boost/asio/io_context.hpp>
#include <deque>

#include "connect/connector.hpp"
#include "protocol/wire.hpp"
#include "rig/rig.hpp"

namespace millrace::test {
namespace {

namespace wire = detail::wire;

class prying_peer final : detail::link_handler,
                          detail::read_job {  // NOLINT(*-inheritance,*-destructor)
public:
    explicit prying_peer(const listener& door) {
        limits_.transport = transport::rdma;
        const auto task = connector_->connect(
            door.address(), "", {.receive_window = mib, .max_announcements = 16},
            [this](const error_code& ec, detail::established made) {
                demand(!ec, ec.message());
                link_ = std::move(made.carrier);
            });
        while (!link_) {
            demand(io_.run_one_for(patience()) != 0, "the connect is stuck");
        }
        served = accept_from(door);
        int failure = 0;
        room_keys_ = link_->traits().domain->register_range({room.data(), room.size()},
                                                            detail::access::sink, {}, failure);
        demand(failure == 0, "cannot register the room");
    }

    /// Where the next message is. It asks if the announcement does not say.
    wire::place locate_next() {
        const bytes announced = next_frame();
        detail::frame_view rest = announced;
        wire::place where;
        demand(wire::take(rest, message_), "no announcement came");
        if (!wire::take(rest, where)) {
            say({.kind = wire::type::want, .reach = wire::reach::read, .size = message_.size});
            const bytes offered = next_frame();
            rest = offered;
            wire::control offer;
            demand(wire::take(rest, offer) && offer.kind == wire::type::offer &&
                       wire::take(rest, where),
                   "no offer came");
        }
        return where;
    }

    wire::place locate_grant() {
        const bytes granted = next_frame();
        detail::frame_view rest = granted;
        wire::control header;
        wire::place where;
        demand(wire::take(rest, header) && wire::take(rest, where), "no grant came");
        return where;
    }

    void say(wire::control frame) {
        frame.id = message_.id;
        std::byte* to = nullptr;
        poll_until([&] { return (to = link_->reserve(sizeof frame)) != nullptr; });
        wire::put(to, frame);
        link_->commit(sizeof frame);
        link_->flush();
    }

    /// Whether the NIC gave it those bytes, into `room`. A refusal ends the connection.
    bool reads(const wire::place& where) { return reaches(where, permission::read); }

    bool reaches(const wire::place& where, permission way) {
        const detail::read_range range{room.data(), where.address, where.size,
                                       room_keys_->keys.local,
                                       static_cast<std::uint32_t>(where.key)};
        arrived_ = false;
        way == permission::read ? link_->read({&range, 1}, nullptr, *this)
                                : link_->write_remote({&range, 1}, false, *this);
        poll_until([&] { return arrived_ || down_; });
        return arrived_;
    }

    endpoint served;  ///< The honest side's end.
    bytes room = bytes(mib);

private:
    void poll_until(const std::function<bool()>& done) {
        eventually([&] {
            link_->poll(*this);
            return done();
        });
    }

    bytes next_frame() {
        poll_until([&] { return !frames_.empty(); });
        bytes first = std::move(frames_.front());
        frames_.pop_front();
        return first;
    }

    bool on_frame(detail::frame_view frame) override {
        const auto kind = static_cast<wire::type>(frame[0]);
        if (kind == wire::type::announce || kind == wire::type::offer ||
            kind == wire::type::granted) {
            frames_.emplace_back(frame.begin(), frame.end());
        }
        return true;
    }
    void on_link_down(const error_code& /*ec*/) override { down_ = true; }
    void on_read_done(bool arrived) override { arrived_ = arrived; }

    asio::io_context io_;
    detail::settings limits_;
    detail::fallback_log fallbacks_;
    std::unique_ptr<detail::connector> connector_ =
        make_connector(io_, limits_, nullptr, fallbacks_);
    std::unique_ptr<detail::memory_region> room_keys_;
    std::unique_ptr<detail::link> link_;
    std::deque<bytes> frames_;
    wire::announcement message_;
    bool arrived_ = false;
    bool down_ = false;
};

/// A message from the middle of a pool, which the peer has read and not yet acknowledged.
struct in_transfer {
    in_transfer() {
        // The second message finds the first one's registration.
        start();
        acknowledge();
        start();
    }
    in_transfer(const in_transfer&) = delete;
    in_transfer& operator=(const in_transfer&) = delete;
    ~in_transfer() { peer.served.abort(); }

    void start() {
        constexpr std::size_t offset = 100'001;
        constexpr std::size_t size = 300'002;
        sent = start_send(peer.served, 1, std::span(pool).subspan(offset, size));
        where = peer.locate_next();
        REQUIRE(peer.reads(where));
        REQUIRE(is_pattern(std::span(peer.room).first(size), 1, offset));
    }

    void acknowledge() {
        peer.say({.kind = wire::type::done});
        finish(sent);
    }

    context ctx{forced()};
    listener door = ctx.listen(":0");
    bytes pool = pattern(mib, 1);
    registration whole =
        GENERATE(false, true) ? ctx.register_memory(asio::buffer(pool)) : registration();
    prying_peer peer{door};
    request sent;
    wire::place where;
};

/// The middle of a pool, granted to the peer, whose room holds zeros.
struct with_grant {
    static constexpr std::size_t offset = 100'001;

    explicit with_grant(permission rights)
        : granted(peer.served.expose(asio::buffer(&pool[offset], 300'002), rights)) {}
    with_grant(const with_grant&) = delete;
    with_grant& operator=(const with_grant&) = delete;
    ~with_grant() { peer.served.abort(); }

    context ctx{forced()};
    listener door = ctx.listen(":0");
    bytes pool = blank_bytes(mib);
    registration whole =
        GENERATE(false, true) ? ctx.register_memory(asio::buffer(pool)) : registration();
    prying_peer peer{door};
    grant granted;
    wire::place where = peer.locate_grant();
};

}  // namespace

TEST_CASE("a peer writes all of its grant, and no byte beside it", "[prying]") {
    with_grant run(permission::read_write);
    const wire::place& where = run.where;
    REQUIRE(run.peer.reaches(where, permission::write));
    CHECK_FALSE(run.peer.reaches(
        {GENERATE(true, false) ? where.address - 1 : where.address + where.size, 1, where.key},
        permission::write));
    CHECK(blank_prefix(run.pool) == with_grant::offset);
    CHECK(std::cmp_equal(std::ranges::count(run.pool, std::byte{}), where.size));
}

TEST_CASE("the NIC holds a peer to its permission, and other peers to none", "[prying]") {
    const permission rights = GENERATE(permission::read, permission::write);
    with_grant run(rights);
    CHECK_FALSE(prying_peer(run.door).reaches(run.where, rights));
    CHECK_FALSE(run.peer.reaches(
        run.where, rights == permission::read ? permission::write : permission::read));
    CHECK(is_blank(run.pool));
}

TEST_CASE("a peer that ignores a revocation writes nothing after it", "[prying]") {
    with_grant run(permission::read_write);
    finish(run.granted.async_revoke(use_request));
    CHECK(run.peer.served.is_open());
    CHECK_FALSE(run.peer.reaches(run.where, permission::write));
    CHECK(is_blank(run.pool));
}

TEST_CASE_METHOD(in_transfer, "a peer reads no byte beside its message", "[prying]") {
    CHECK_FALSE(peer.reads(
        {GENERATE(true, false) ? where.address - 1 : where.address + where.size, 1, where.key}));
}

TEST_CASE_METHOD(in_transfer, "a peer reads nothing once the send has completed", "[prying]") {
    acknowledge();
    CHECK_FALSE(peer.reads(where));
}

TEST_CASE_METHOD(in_transfer, "a message cannot be read from another connection", "[prying]") {
    prying_peer other(door);
    if (GENERATE(false, true)) {
        peer.served.abort();
        CHECK(outcome(sent) == aborted);
    }
    CHECK_FALSE(other.reads(where));
}

TEST_CASE("more messages and parts than a link has windows all arrive", "[prying]") {
    constexpr std::size_t count = 300;
    constexpr std::size_t part = 9 * kib;
    const connected_pair pair;
    bytes pool = pattern(count * 2 * part, 1);
    const registration whole = pair.left.register_memory(asio::buffer(pool));
    std::vector<asio::const_buffer> parts;
    std::vector<request> unmatched;
    for (std::size_t index = 0; index < count; ++index) {
        parts.emplace_back(&pool[index * 2 * part], part);
        unmatched.push_back(
            start_send(pair.a, index, std::span(pool).subspan(index * 2 * part, part)));
    }
    bytes room(count * part);
    request list = pair.a.async_send(count, parts, use_request);
    CHECK(finish(start_receive(pair.b, count, room)).path.protocol == protocol::rendezvous);
    finish(list);
    for (std::size_t index = count; index-- > 0;) {
        const auto landed = std::span(room).subspan(index * part, part);
        REQUIRE(is_pattern(landed, 1, index * 2 * part));
        make_blank(landed);
        finish(start_receive(pair.b, index, landed));
        REQUIRE(is_pattern(landed, 1, index * 2 * part));
        finish(unmatched[index]);
    }
}

}  // namespace millrace::test
