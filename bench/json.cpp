#include "json.hpp"

#include <nlohmann/json.hpp>
#include <stdexcept>

#include "columns.hpp"
#include "text.hpp"

namespace millrace::bench {
namespace {

using json = nlohmann::ordered_json;

template <class T>
json or_null(const std::optional<T>& value) {
    return value ? json(*value) : json();
}

template <class T>
void read(const json& from, std::optional<T>& value) {
    if (!from.is_null()) {
        value = from.get<T>();
    }
}

struct cell_json {
    json operator()(std::monostate /*none*/) const { return nullptr; }
    json operator()(byte_count bytes) const { return bytes.value; }
    json operator()(const auto& value) const { return value; }
};

json describe(const side_plan& side) {
    return {{"memory", name(side.memory)}, {"gpu", side.gpu}, {"core", or_null(side.core)}};
}

side_plan read_side(const json& from) {
    side_plan side;
    side.memory = parse_name<memory_kind>(from.at("memory").get<std::string>());
    from.at("gpu").get_to(side.gpu);
    read(from.at("core"), side.core);
    return side;
}

json describe(const plan& wanted) {
    return {{"program", "millrace-bench"},        {"version", MILLRACE_BENCH_VERSION},
            {"mode", name(wanted.mode)},          {"api", name(wanted.api)},
            {"sender", describe(wanted.sender)},  {"receiver", describe(wanted.receiver)},
            {"register", wanted.register_memory}, {"init_cuda", wanted.init_cuda},
            {"cache", or_null(wanted.cache)},     {"both_ways", wanted.both_ways},
            {"busy", name(wanted.busy)}};
}

json describe(const row& measured, const std::vector<column>& columns) {
    json fields;
    for (const column& each : columns) {
        if (!each.key.empty()) {
            fields[each.key] = std::visit(cell_json{}, each.read(measured));
        }
    }
    fields["sender_fallbacks"] = measured.sender.fallbacks;
    fields["receiver_fallbacks"] = measured.receiver.fallbacks;
    return fields;
}

std::string dump(const json& value, int indent = -1) {
    return value.dump(indent, ' ', false, json::error_handler_t::replace);
}

}  // namespace

std::string to_json(const report& results) {
    const auto columns = columns_of(results.plan);
    json all = describe(results.plan);
    all["transport"] = results.transport;
    all["peer"] = results.peer.empty() ? json() : json(results.peer);
    all["rows"] = json::array();
    for (const row& each : results.rows) {
        all["rows"].push_back(describe(each, columns));
    }
    if (const row* const best = best_row(results)) {
        all["best"] = describe(*best, columns);
        all["copy_gb_per_s"] = or_null(results.copy_gb_per_s);
    }
    return dump(all, 2);
}

std::string encode(const plan& wanted) {
    json all = describe(wanted);
    all["sizes"] = wanted.sizes;
    all["chunks"] = wanted.chunks;
    all["depths"] = wanted.depths;
    all["blocks"] = wanted.blocks;
    return dump(all);
}

plan decode_plan(const std::string& text) {
    const json from = json::parse(text);
    // Each side works out the rows for itself, and another version's defaults may differ.
    if (const auto version = from.at("version").get<std::string>();
        version != MILLRACE_BENCH_VERSION) {
        throw std::runtime_error(concat("the listener is version ", MILLRACE_BENCH_VERSION,
                                        " and the other side ", version, "; use the same on both"));
    }
    plan wanted;
    wanted.mode = parse_name<mode>(from.at("mode").get<std::string>());
    wanted.api = parse_name<api>(from.at("api").get<std::string>());
    wanted.sender = read_side(from.at("sender"));
    wanted.receiver = read_side(from.at("receiver"));
    from.at("register").get_to(wanted.register_memory);
    from.at("init_cuda").get_to(wanted.init_cuda);
    read(from.at("cache"), wanted.cache);
    from.at("both_ways").get_to(wanted.both_ways);
    wanted.busy = parse_name<load>(from.at("busy").get<std::string>());
    from.at("sizes").get_to(wanted.sizes);
    from.at("chunks").get_to(wanted.chunks);
    from.at("depths").get_to(wanted.depths);
    from.at("blocks").get_to(wanted.blocks);
    return wanted;
}

std::string encode(const side_result& seen) {
    return dump({{"path", seen.path},
                 {"tier", seen.tier},
                 {"hits", seen.hits},
                 {"misses", seen.misses},
                 {"post_us", or_null(seen.post_us)},
                 {"fallbacks", seen.fallbacks}});
}

side_result decode_side_result(const std::string& text) {
    const json from = json::parse(text);
    side_result seen;
    from.at("path").get_to(seen.path);
    from.at("tier").get_to(seen.tier);
    from.at("hits").get_to(seen.hits);
    from.at("misses").get_to(seen.misses);
    read(from.at("post_us"), seen.post_us);
    from.at("fallbacks").get_to(seen.fallbacks);
    return seen;
}

}  // namespace millrace::bench
