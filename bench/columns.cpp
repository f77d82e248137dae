#include "columns.hpp"

#include <algorithm>

#include "text.hpp"

namespace millrace::bench {
namespace {

using columns = std::vector<column>;

cell figure(const std::optional<double>& value) {
    return value ? cell(*value) : cell();
}

std::optional<double> hit_rate(std::uint64_t hits, std::uint64_t misses) {
    if (hits + misses == 0) {
        return std::nullopt;
    }
    return static_cast<double>(hits) / static_cast<double>(hits + misses);
}

std::string pair_of(const std::string& sender, const std::string& receiver) {
    if (sender.empty() || receiver.empty()) {
        return sender + receiver;  // The owner of a grant sees no operation.
    }
    return sender == receiver ? sender : concat(sender, " > ", receiver);
}

void add_setting(columns& all, mode kind) {
    const bool scatter = kind == mode::scatter;
    all.push_back({"size_bytes", single_pass(kind) ? "" : "size", 10,
                   [](const row& r) { return byte_count{r.setting.size}; }});
    if (single_pass(kind)) {
        all.push_back({scatter ? "block_bytes" : "chunk_bytes", scatter ? "block" : "", 8,
                       [](const row& r) { return byte_count{r.setting.piece}; }});
    }
    if (kind == mode::chunked) {
        all.push_back({"", "chunk", 10, [](const row& r) {
                           return r.setting.pieces() == 1 ? "whole" : format_size(r.setting.piece);
                       }});
    }
    if (scatter) {
        all.push_back({"blocks", "blocks", 7, [](const row& r) { return r.setting.pieces(); }});
    } else if (kind != mode::latency) {
        all.push_back({"depth", "depth", 5, [](const row& r) { return r.setting.depth; }});
    }
}

void add_latency(columns& all) {
    all.push_back({"median_us", "median us", 9, [](const row& r) { return figure(r.median_us); }});
    all.push_back({"p99_us", "p99 us", 8, [](const row& r) { return figure(r.p99_us); }});
    all.push_back({"p999_us", "p99.9 us", 8, [](const row& r) { return figure(r.p999_us); }});
}

void add_scatter_times(columns& all) {
    all.push_back({"send_post_us", "post send us", 12,
                   [](const row& r) { return figure(r.sender.post_us); }});
    all.push_back({"receive_post_us", "post recv us", 12,
                   [](const row& r) { return figure(r.receiver.post_us); }});
    all.push_back(
        {"total_us", "total us", 8, [](const row& r) { return r.message_seconds.median * 1e6; }});
}

void add_throughput(columns& all, const plan& wanted) {
    if (wanted.mode == mode::rate) {
        all.push_back(
            {"messages_per_s", "", 0, [](const row& r) { return 1 / r.message_seconds.median; }});
        all.push_back(
            {"", "M msg/s", 8, [](const row& r) { return 1e-6 / r.message_seconds.median; }});
    }
    const bool ranged = wanted.mode != mode::rate && wanted.shape() != mode::scatter;
    all.push_back({"gb_per_s", "GB/s", 8, [](const row& r) { return r.gb_per_s(); }});
    all.push_back({"slowest_gb_per_s", ranged ? "slowest" : "", 8,
                   [](const row& r) { return r.gb_per_s(r.message_seconds.most); }});
    all.push_back({"fastest_gb_per_s", ranged ? "fastest" : "", 8,
                   [](const row& r) { return r.gb_per_s(r.message_seconds.least); }});
    if (wanted.baseline) {
        all.push_back({"copy_gb_per_s", "plain copy", 10,
                       [](const row& r) { return figure(r.copy_gb_per_s); }});
    }
}

void add_side(columns& all, const std::string& who, side_result row::* side) {
    all.push_back({who + "_path", "", 0, [=](const row& r) { return (r.*side).path; }});
    all.push_back({who + "_tier", "", 0, [=](const row& r) { return (r.*side).tier; }});
    all.push_back({who + "_hit_rate", "", 0, [=](const row& r) {
                       return figure(hit_rate((r.*side).hits, (r.*side).misses));
                   }});
}

cell hits_of_both(const row& r) {
    const auto rate =
        hit_rate(r.sender.hits + r.receiver.hits, r.sender.misses + r.receiver.misses);
    // Rounded down, so that 100% means no miss.
    return rate ? cell(concat(static_cast<int>(*rate * 100), '%')) : cell();
}

void add_paths(columns& all) {
    add_side(all, "sender", &row::sender);
    add_side(all, "receiver", &row::receiver);
    all.push_back(
        {"", "path", -15, [](const row& r) { return pair_of(r.sender.path, r.receiver.path); }});
    all.push_back({"", "hits", 4, hits_of_both});
    all.push_back(
        {"", "tier", -1, [](const row& r) { return pair_of(r.sender.tier, r.receiver.tier); }});
}

std::string subject_of(const plan& wanted) {
    switch (wanted.shape()) {
        case mode::chunked:
            return concat(format_size(trials_of(wanted).front().size), " in chunks",
                          wanted.both_ways ? ", the sum of both directions" : "");
        case mode::latency:
            return "half a round trip";
        case mode::bidirectional:
            return "the sum of both directions";
        case mode::scatter:
            return wanted.one_sided() ? "scattered blocks as one operation"
                                      : "scattered blocks as one message";
        default:
            return wanted.both_ways ? "the sum of both directions" : "a stream in one direction";
    }
}

}  // namespace

std::vector<column> columns_of(const plan& wanted) {
    columns all;
    add_setting(all, wanted.shape());
    if (wanted.shape() == mode::scatter) {
        add_scatter_times(all);
    }
    if (wanted.mode == mode::latency) {
        add_latency(all);
    } else {
        add_throughput(all, wanted);
    }
    if (wanted.busy_gpu()) {
        all.push_back({"kernel_pace", "kernel pace", 11,
                       [](const row& r) { return figure(r.sender.kernel_pace); }});
    }
    const bool by_rounds = single_pass(wanted.shape());
    all.push_back({"rounds", by_rounds ? "rounds" : "", 6, [](const row& r) { return r.rounds; }});
    all.push_back(
        {"messages", by_rounds ? "" : "messages", 9, [](const row& r) { return r.messages; }});
    add_paths(all);
    return all;
}

const row* best_row(const report& results) {
    if (results.plan.mode != mode::chunked || results.rows.empty()) {
        return nullptr;
    }
    return &*std::ranges::max_element(results.rows, {}, [](const row& r) { return r.gb_per_s(); });
}

std::string title_of(const report& results) {
    return concat(name(results.plan.mode), ": ", subject_of(results.plan), ", over ",
                  results.transport, results.peer.empty() ? "" : " to ", results.peer);
}

std::string conditions_of(const report& results) {
    const plan& wanted = results.plan;
    std::string text = concat(name(wanted.sender.memory), " to ", name(wanted.receiver.memory),
                              " memory", wanted.register_memory ? " with register_memory" : "",
                              ", ", name(wanted.api), " API");
    if (wanted.cache) {
        text += *wanted.cache ? ", cache on" : ", cache off";
    }
    if (wanted.init_cuda) {
        text += ", CUDA initialised";
    }
    text += wanted.busy_cores() ? ", busy cores" : "";
    text += wanted.busy_gpu() ? ", a busy GPU" : "";
    if (wanted.sender.core && wanted.receiver.core) {
        return concat(text, ", cores ", *wanted.sender.core, " and ", *wanted.receiver.core);
    }
    return text + ", not bound to cores";
}

}  // namespace millrace::bench
