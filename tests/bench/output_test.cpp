#include <nlohmann/json.hpp>
#include <sstream>

#include "chart.hpp"
#include "expect.hpp"
#include "plot.hpp"
#include "printer.hpp"

namespace millrace::bench {
namespace {

row timed(const trial& setting, double seconds_per_message) {
    row made;
    made.setting = setting;
    made.rounds = 3;
    made.messages = 3 * setting.pieces();
    made.message_seconds = {seconds_per_message / 2, seconds_per_message, seconds_per_message * 2};
    made.sender = {"rdma/rendezvous", "cached", 3, 1, {}, {}};
    made.receiver = {"rdma/rendezvous", "per-operation", 0, 0, {}, {"no userfaultfd"}};
    return made;
}

/// A billion bytes, whole in one second and in four chunks in 0.4.
report chunked_report() {
    report made;
    made.plan.sizes = {1'000'000'000};
    made.transport = "rdma";
    made.rows = {timed({mode::chunked, 1'000'000'000, 1'000'000'000, 1}, 1),
                 timed({mode::chunked, 1'000'000'000, 1 << 28, 2}, 0.1)};
    return made;
}

std::string printed(const report& results, format style) {
    std::ostringstream out;
    std::ostringstream notes;
    printer output(results, style, out, notes);
    output.begin();
    for (const row& each : results.rows) {
        output.add(each);
    }
    output.end();
    return out.str();
}

TEST_CASE("the table shows path, hits and tier, and names the best setting") {
    const std::string table = printed(chunked_report(), format::table);
    CHECK(mentions(table, "whole      1      1.00     0.500      2.00"));
    CHECK(mentions(table, "rdma/rendezvous   75%  cached > per-operation\n"));
    CHECK(mentions(table, "Best: 256 MiB chunks, 2 in flight, 2.50 GB/s (2.50 times the whole"));
    CHECK(mentions(table, "Slower path: no userfaultfd"));
}

TEST_CASE("CSV is a header and a line for each row, and nothing else") {
    CHECK(printed(chunked_report(), format::csv) ==
          "size_bytes,chunk_bytes,depth,gb_per_s,slowest_gb_per_s,fastest_gb_per_s,rounds,messages,"
          "sender_path,sender_tier,sender_hit_rate,receiver_path,receiver_tier,receiver_hit_rate\n"
          "1000000000,1000000000,1,1.00000,0.500000,2.00000,3,3,"
          "rdma/rendezvous,cached,0.750000,rdma/rendezvous,per-operation,\n"
          "1000000000,268435456,2,2.50000,1.25000,5.00000,3,12,"
          "rdma/rendezvous,cached,0.750000,rdma/rendezvous,per-operation,\n");
}

TEST_CASE("JSON is one document with the rows and the best of them") {
    const auto all = nlohmann::json::parse(printed(chunked_report(), format::json));
    CHECK(all.at("mode").get<std::string>() == "chunked");
    CHECK(all.at("rows").size() == 2);
    CHECK(all.at("best").at("chunk_bytes").get<int>() == 1 << 28);
    CHECK(all.at("best").at("gb_per_s").get<double>() == 2.5);
    CHECK(all.at("best").at("receiver_hit_rate").is_null());
}

TEST_CASE("bidirectional counts the bytes of both directions") {
    CHECK(timed({mode::bandwidth, 1'000'000'000, 1'000'000'000, 2}, 0.5).gb_per_s() == 2);
    CHECK(timed({mode::bidirectional, 1'000'000'000, 1'000'000'000, 2, 2}, 0.5).gb_per_s() == 4);
}

TEST_CASE("a plot has a line for each depth, and escapes its text") {
    report results = chunked_report();
    results.peer = "a<b";
    const std::string svg = to_svg(results);
    CHECK(mentions(svg, ">2 in flight<"));
    CHECK(mentions(svg, ">whole message<"));
    CHECK(mentions(svg, "a&#60;b"));
    CHECK(svg.ends_with("</svg>\n"));
}

TEST_CASE("every word of a chart stays text, and only a line with an interval has a band") {
    chart plot{"<i>", "<i>", "<i>", "<i>"};
    plot.add("<i>&", 8, 2);
    CHECK(!mentions(to_svg(plot), "<i"));
    CHECK(mentions(to_svg(plot), ">&#60;i&#62;&#38;<"));
    CHECK(!mentions(to_svg(plot), "<polygon"));
    plot.line("<i>&").points.push_back({16, 2, 1, 3});
    CHECK(mentions(to_svg(plot), "<polygon"));
}

TEST_CASE("a plot of one row, even of empty messages, has finite coordinates") {
    for (const mode kind : {mode::chunked, mode::latency, mode::bandwidth, mode::scatter}) {
        const std::size_t size = single_pass(kind) ? 8 : 0;
        report results;
        results.plan.mode = kind;
        results.rows = {timed({kind, size, size, 1}, 1e-6)};
        results.rows[0].median_us = 1;
        const std::string svg = to_svg(results);
        CHECK(mentions(svg, "<circle"));
        CHECK(!mentions(svg, "nan"));
        CHECK(!mentions(svg, "inf"));
    }
}

}  // namespace
}  // namespace millrace::bench
