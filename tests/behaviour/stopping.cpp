#include "behaviour/two_sides.hpp"

namespace millrace::test {

TEST_CASE("either side can abort a matched transfer and the connection lives", "[stopping]") {
    two_sides run;
    for (const bool by_sender : {true, false}) {
        transfer sent = run.a.send(1, 9 * mib);
        run.b.sees(1);
        transfer received = run.b.receive(1, 9 * mib);
        (by_sender ? sent : received).abort();
        const error_code here = aborted;
        const error_code there = error::transfer_aborted;
        if (sent.succeeded_unless(by_sender ? here : there)) {
            sent.succeeds();
        } else {
            sent.fails_with(by_sender ? here : there);
        }
        if (received.succeeded_unless(by_sender ? there : here)) {
            received.gets(sent);
        }
        run.still_works();
    }
}

TEST_CASE("what has not matched is withdrawn by an abort or its time limit", "[stopping]") {
    two_sides run;
    run.b.receive(1, large, {.abort_after = 1ms}).fails_untouched(timed_out);
    run.b.receive(1, large, {.timeout = 1ms, .abort_after = 1h}).fails_untouched(timed_out);
    run.a.send(1, large, {.abort_after = 1ms}).fails_with(timed_out);
    transfer sent = run.a.send(1, large);
    run.b.sees(1);
    sent.abort();
    sent.fails_with(aborted);
    run.settle();
    run.b.sees_no(1);
    run.still_works();
}

TEST_CASE("a claimed message whose send was aborted says so", "[stopping]") {
    two_sides run;
    transfer sent = run.a.send(1, large);
    message claimed = run.b.probe(1);
    sent.abort();
    sent.fails_with(aborted);
    run.settle();
    run.b.receive(claimed, large).fails_untouched(error::transfer_aborted);
    run.still_works();
}

}  // namespace millrace::test
