// A peer without the key, and without an engine: it has the NIC read whatever it likes.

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

    void say(wire::control frame) {
        frame.id = message_.id;
        std::byte* to = nullptr;
        poll_until([&] { return (to = link_->reserve(sizeof frame)) != nullptr; });
        wire::put(to, frame);
        link_->commit(sizeof frame);
        link_->flush();
    }

    /// Whether the NIC gave it those bytes, into `room`. A refusal ends the connection.
    bool reads(const wire::place& where) {
        const detail::read_range range{room.data(), where.address, where.size,
                                       room_keys_->keys.local,
                                       static_cast<std::uint32_t>(where.key)};
        arrived_ = false;
        link_->read({&range, 1}, nullptr, *this);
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
        if (kind == wire::type::announce || kind == wire::type::offer) {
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

}  // namespace

TEST_CASE("a peer reads one message's bytes, while it is in transfer, on its own link",
          "[.prying]") {
    const bool registered = GENERATE(false, true);
    CAPTURE(registered);
    const context ctx(forced());
    const listener door = ctx.listen(":0");
    bytes pool = pattern(mib, 1);
    const registration whole =
        registered ? ctx.register_memory(asio::buffer(pool)) : registration();
    constexpr std::size_t start = 100'001;
    const auto message = std::span(pool).subspan(start, 300'002);

    // The second message finds the first one's registration.
    prying_peer peer(door);
    request sent;
    wire::place where;
    for (int round = 0; round < 2; ++round) {
        sent = start_send(peer.served, 1, message);
        where = peer.locate_next();
        REQUIRE(peer.reads(where));
        REQUIRE(is_pattern(std::span(peer.room).first(message.size()), 1, start));
        if (round == 0) {
            peer.say({.kind = wire::type::done});
            finish(sent);
        }
    }

    SECTION("not the byte before") {
        CHECK_FALSE(peer.reads({where.address - 1, 1, where.key}));
    }
    SECTION("not the byte after") {
        CHECK_FALSE(peer.reads({where.address + where.size, 1, where.key}));
    }
    SECTION("not once the send has completed") {
        peer.say({.kind = wire::type::done});
        finish(sent);
        CHECK_FALSE(peer.reads(where));
    }
    SECTION("not from another connection") {
        prying_peer other(door);
        CHECK_FALSE(other.reads(where));
    }
    SECTION("not after its connection has closed") {
        prying_peer other(door);
        peer.served.abort();
        CHECK(outcome(sent) == aborted);
        CHECK_FALSE(other.reads(where));
    }
}

}  // namespace millrace::test
