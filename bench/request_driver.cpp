#include <vector>

#include "driver.hpp"

namespace millrace::bench {
namespace {

class request_driver final : public driver {
public:
    explicit request_driver(endpoint peer) : peer_(std::move(peer)) {}

    void stream(std::span<flow> flows) override {
        // The lanes of all flows are interleaved, so each turn waits for the oldest message.
        std::vector<in_flight> window;
        window.reserve(flows.front().lanes() * flows.size());
        for (std::size_t number = 0; number < flows.front().lanes(); ++number) {
            for (flow& each : flows) {
                post(window.emplace_back(in_flight{&each, lane(number), {}}));
            }
        }
        for (std::size_t busy = window.size(); busy != 0;) {
            for (in_flight& each : window) {
                if (!each.messages->has_more(each.at)) {
                    continue;
                }
                each.messages->close(each.at, each.pending.wait());
                if (each.messages->has_more(each.at)) {
                    post(each);
                } else {
                    --busy;
                }
            }
        }
    }

    void alternate(flow& first, flow& second, histogram* round_trips) override {
        lane there(0);
        lane back(0);
        for (lap_timer timer(round_trips); first.has_more(there); timer.lap()) {
            first.close(there, start(peer_, first, there, use_request).wait());
            second.close(back, start(peer_, second, back, use_request).wait());
        }
    }

private:
    struct in_flight {
        flow* messages;
        lane at;
        request pending;
    };

    void post(in_flight& place) const {
        post_timer timer(*place.messages);
        place.pending = start(peer_, *place.messages, place.at, use_request);
        timer.stop();
    }

    endpoint peer_;
};

}  // namespace

std::unique_ptr<driver> make_request_driver(endpoint peer) {
    return std::make_unique<request_driver>(std::move(peer));
}

}  // namespace millrace::bench
