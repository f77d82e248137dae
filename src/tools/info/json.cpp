#include <nlohmann/json.hpp>

#include "tools/info/report.hpp"

namespace millrace::info {
namespace {

using json = nlohmann::ordered_json;

template <class Value>
json or_null(const std::optional<Value>& value) {
    return value ? json(*value) : json();
}

json or_null(const std::string& text) {
    return text.empty() ? json() : json(text);
}

template <class Item, class Describe>
json list(const std::vector<Item>& items, Describe describe) {
    json all = json::array();
    for (const Item& each : items) {
        all.push_back(describe(each));
    }
    return all;
}

json of_place(const pci_place& pci) {
    return {{"address", or_null(pci.address)},
            {"numa_node", pci.numa_node < 0 ? json() : json(pci.numa_node)}};
}

json of_port(const rdma_port& port) {
    return {{"number", port.number},
            {"state", port.state},
            {"physical_state", port.physical_state},
            {"link_layer", port.link_layer},
            {"rate", port.rate},
            {"interface", or_null(port.interface)},
            {"addresses", port.addresses}};
}

json of_nic(const rdma_device& nic) {
    return {{"name", nic.name},
            {"firmware", or_null(nic.firmware)},
            {"pci", of_place(nic.pci)},
            {"dmabuf", or_null(nic.dmabuf)},
            {"ports", list(nic.ports, of_port)}};
}

json of_gpu(const gpu& card) {
    return {{"pci", of_place(card.pci)},
            {"bar1_bytes", or_null(card.bar1)},
            {"ordinal", or_null(card.ordinal)},
            {"name", or_null(card.name)},
            {"memory_bytes", card.ordinal ? json(card.memory) : json()},
            {"gpudirect", or_null(card.gpudirect)},
            {"dmabuf", or_null(card.dmabuf)}};
}

json of_route(const gpu_to_nic& pair) {
    return {{"gpu", pair.gpu},
            {"nic", pair.nic},
            {"distance", name_of(pair.route.distance)},
            {"acs_known", pair.route.acs_known},
            {"acs_redirecting", pair.route.redirecting}};
}

json of_feature(const std::string& problem) {
    return {{"usable", problem.empty()}, {"problem", or_null(problem)}};
}

json of_finding(const finding& found) {
    return {{"reason", found.reason}, {"cure", or_null(found.cure)}};
}

json of_trial(const trial& row) {
    constexpr std::array outcomes{"failed", "arrived", "no transport", "no GPU", "no such memory"};
    const bool arrived = row.outcome == verdict::arrived;
    return {{"transport", to_string(row.transport)},
            {"memory", name_of(row.memory)},
            {"outcome", outcomes.at(static_cast<std::size_t>(row.outcome))},
            {"problem", or_null(row.problem)},
            {"small", arrived ? json(to_string(row.small)) : json()},
            {"large", arrived ? json(to_string(row.large)) : json()},
            {"large_bytes", row.size},
            {"slow", list(row.slow, of_finding)}};
}

json of_setting(const detail::setting_description& setting) {
    return {{"variable", setting.variable},
            {"value", setting.value},
            {"default", setting.default_value},
            {"meaning", setting.meaning}};
}

/// Names come from the kernel and the environment, and need not be UTF-8.
std::string dump(const json& document) {
    return document.dump(2, ' ', false, json::error_handler_t::replace) + '\n';
}

}  // namespace

std::string as_json(const report& all) {
    const survey& machine = all.machine;
    return dump({{"version", all.version},
                 {"rdma_devices", list(machine.nics, of_nic)},
                 {"cuda", of_feature(machine.cuda_problem)},
                 {"gpus", list(machine.gpus, of_gpu)},
                 {"peer_memory", or_null(machine.peer_memory)},
                 {"pcie_routes", list(machine.routes, of_route)},
                 {"memlock_bytes", or_null(machine.memlock)},
                 {"pin_budget_bytes", machine.pin_budget},
                 {"userfaultfd", of_feature(machine.userfaultfd_problem)},
                 {"process_vm_readv", of_feature(machine.process_vm_problem)},
                 {"paths", list(all.paths, of_trial)},
                 {"advice", list(all.advice, of_finding)}});
}

std::string as_json(const std::vector<detail::setting_description>& settings) {
    return dump(list(settings, of_setting));
}

}  // namespace millrace::info
