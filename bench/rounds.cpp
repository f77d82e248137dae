#include "rounds.hpp"

#include <algorithm>
#include <stdexcept>

#include "failure.hpp"
#include "json.hpp"
#include "plain_copy.hpp"
#include "progress.hpp"

namespace millrace::bench {
namespace {

using verb = order::verb;

/// A row of a stream is cut into about this many rounds, so that one stall spoils only one.
constexpr std::size_t rounds_per_row = 8;
constexpr std::size_t most_growth = 4;

std::optional<double> one_way_us(const histogram& round_trips, unsigned per_mille) {
    const auto round_trip = round_trips.percentile(per_mille);
    return round_trip ? std::optional(seconds(*round_trip).count() * 1e6 / 2) : std::nullopt;
}

class leader {
public:
    leader(side& own, const control& talk, const plan& wanted)
        : own_(own), talk_(talk), plan_(wanted) {}

    row measure(std::size_t index, const trial& setting, progress& bar) {
        bar.show(index, 0);
        select(index, setting);
        std::size_t per_round = warm_up(setting);
        select(index, setting);

        row measured;
        measured.setting = setting;
        histogram round_trips;
        std::vector<double> message_seconds;
        const auto start = clock::now();
        for (double share = 0; share < 1; bar.show(index, share)) {
            const std::size_t messages = next_round(measured, per_round);
            const seconds took = run_round(messages, &round_trips);
            message_seconds.push_back(took.count() / static_cast<double>(messages));
            measured.messages += messages;
            ++measured.rounds;
            per_round = std::max(per_round, refit(messages, took));
            share = share_done(measured, clock::now() - start);
        }
        measured.message_seconds = spread_of(message_seconds).value_or(spread{});
        measured.median_us = one_way_us(round_trips, 500);
        measured.p99_us = one_way_us(round_trips, 990);
        measured.p999_us = one_way_us(round_trips, 999);
        measured.sender = own_.result();
        talk_.send(order{verb::report});
        measured.receiver = decode_side_result(talk_.receive_text());
        return measured;
    }

private:
    void select(std::size_t index, const trial& setting) {
        talk_.send(order{verb::select, index});
        own_.select(setting);
    }

    /// Runs rounds that do not count, and returns how many messages make a round.
    std::size_t warm_up(const trial& setting) {
        if (single_pass(setting.mode)) {
            const std::size_t messages = setting.mode == mode::chunked ? setting.pieces() : 1;
            run_round(messages, nullptr);
            return messages;
        }
        std::size_t messages = setting.depth + 1;  // Once through every buffer.
        run_round(messages, nullptr);
        if (plan_.iterations) {
            return std::max(*plan_.iterations / rounds_per_row, 4 * setting.depth);
        }
        for (;;) {
            const std::size_t fitting = refit(messages, run_round(messages, nullptr));
            if (fitting < most_growth * messages) {
                return std::max(fitting, 2 * setting.depth);
            }
            messages = fitting;
        }
    }

    /// The messages that would fill a round of a timed stream. Measured rounds may grow too, since
    /// a stall in the warm-up would otherwise leave them too short to reach full speed.
    [[nodiscard]] std::size_t refit(std::size_t messages, seconds took) const {
        if (plan_.iterations || single_pass(plan_.shape())) {
            return messages;
        }
        const double growth =
            std::min<double>(time_per_row(plan_) / rounds_per_row / took, most_growth);
        return static_cast<std::size_t>(static_cast<double>(messages) * growth);
    }

    /// The last round of a counted stream takes the remainder too.
    [[nodiscard]] std::size_t next_round(const row& so_far, std::size_t per_round) const {
        if (!plan_.iterations || single_pass(plan_.shape())) {
            return per_round;
        }
        const std::size_t left = *plan_.iterations - so_far.messages;
        return left < 2 * per_round ? left : per_round;
    }

    [[nodiscard]] double share_done(const row& so_far, seconds elapsed) const {
        if (!plan_.iterations) {
            return elapsed / time_per_row(plan_);
        }
        return static_cast<double>(single_pass(plan_.shape()) ? so_far.rounds : so_far.messages) /
               static_cast<double>(*plan_.iterations);
    }

    seconds run_round(std::size_t messages, histogram* round_trips) {
        talk_.send(order{verb::round, ++round_, messages});
        own_.prepare(round_, messages);
        // Whichever side was ready first has gone to sleep. Two exchanges leave both awake.
        for (int exchange = 0; exchange < 2; ++exchange) {
            talk_.signal();
            talk_.await_signal();
        }
        const auto start = clock::now();
        talk_.signal();
        own_.transfer(round_trips);
        talk_.await_signal();
        const seconds took = clock::now() - start;

        talk_.signal();
        own_.verify();
        if (const std::string complaint = talk_.receive_text(); !complaint.empty()) {
            throw wrong_payload(complaint);
        }
        return took;
    }

    side& own_;
    const control& talk_;
    const plan& plan_;
    std::uint64_t round_ = 0;
};

std::string follow_round(side& own, const control& talk, const order& next) {
    own.prepare(next.number, next.messages);
    for (int exchange = 0; exchange < 2; ++exchange) {
        talk.await_signal();
        talk.signal();
    }
    talk.await_signal();
    own.transfer(nullptr);
    talk.signal();

    // Waiting sends a signal that the link has gathered, and keeps the check out of the timing.
    talk.await_signal();
    std::string complaint;
    try {
        own.verify();
    } catch (const wrong_payload& problem) {
        complaint = problem.what();
    }
    talk.send(complaint);
    return complaint;
}

}  // namespace

void lead_rounds(side& own, const control& talk, const context& owner, report& results,
                 printer& output) {
    const auto trials = trials_of(results.plan);
    leader rounds(own, talk, results.plan);
    progress bar(trials.size());
    for (std::size_t index = 0; index < trials.size(); ++index) {
        row measured = rounds.measure(index, trials[index], bar);
        if (results.plan.baseline) {
            measured.copy_gb_per_s = plain_copy_speed(owner, results.plan, trials[index]);
        }
        bar.clear();
        output.add(measured);
        results.rows.push_back(std::move(measured));
    }
    // A process that has no GPU of its own cannot copy what the other holds there.
    if (const plan& wanted = results.plan;
        wanted.mode == mode::chunked &&
        (wanted.baseline || results.peer.empty() || !needs_cuda(wanted.receiver.memory))) {
        results.copy_gb_per_s = plain_copy_speed(owner, wanted, trials.front());
    }
    talk.send(order{verb::finish});
    talk.await_signal();
}

std::string follow_rounds(side& own, const control& talk, const plan& wanted) {
    const auto trials = trials_of(wanted);
    bool selected = false;
    for (order next = talk.receive_order(); next.what != verb::finish;
         next = talk.receive_order()) {
        if (next.what == verb::select && next.number < trials.size()) {
            own.select(trials[next.number]);
            selected = true;
        } else if (next.what == verb::round && selected && next.messages != 0) {
            if (std::string complaint = follow_round(own, talk, next); !complaint.empty()) {
                return complaint;
            }
        } else if (next.what == verb::report) {
            talk.send(encode(own.result()));
        } else {
            throw std::runtime_error("the other side gave an order that does not fit its plan");
        }
    }
    talk.signal();
    return {};
}

}  // namespace millrace::bench
