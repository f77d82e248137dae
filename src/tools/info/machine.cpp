#include "tools/info/machine.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <fstream>
#include <sstream>

#include "base/text.hpp"

namespace millrace::info {
namespace {

namespace fs = std::filesystem;

/// No attribute in sysfs, a device's configuration space included, is longer than this reads.
std::string contents(const fs::path& file) {
    std::array<char, 4096> bytes{};
    std::ifstream stream(file, std::ios::binary);
    stream.read(bytes.data(), bytes.size());
    return {bytes.data(), static_cast<std::size_t>(stream.gcount())};
}

std::string attribute(const fs::path& file) {
    const std::string text = contents(file);
    return text.substr(0, text.find('\n'));
}

/// States come with their number: `4: ACTIVE`.
std::string state_in(const fs::path& file) {
    const std::string text = attribute(file);
    return std::string(detail::trim(std::string_view(text).substr(text.find(':') + 1)));
}

int number_in(const std::string& text, int otherwise) {
    std::from_chars(text.data(), text.data() + text.size(), otherwise);
    return otherwise;
}

std::vector<fs::path> entries_of(const fs::path& folder) {
    std::vector<fs::path> entries;
    std::error_code ec;
    for (fs::directory_iterator each(folder, ec); !ec && each != fs::directory_iterator();
         each.increment(ec)) {
        entries.push_back(each->path());
    }
    std::ranges::sort(entries);
    return entries;
}

bool is_host_bridge(const fs::path& part) {
    return part.string().starts_with("pci") && part.string().find(':') != std::string::npos;
}

pci_place place_of(const fs::path& link) {
    std::error_code ec;
    const fs::path real = fs::canonical(link, ec);
    if (std::none_of(real.begin(), real.end(), is_host_bridge)) {
        return {};
    }
    return {real.filename(), real, number_in(attribute(real / "numa_node"), -1)};
}

/// RoCE names the interface in its first GID. IPoIB has one for each port under the PCI device.
std::string interface_of(const fs::path& device, const fs::path& port, int number) {
    if (std::string name = attribute(port / "gid_attrs/ndevs/0"); !name.empty()) {
        return name;
    }
    for (const fs::path& each : entries_of(device / "device/net")) {
        if (number_in(attribute(each / "dev_port"), 0) == number - 1) {
            return each.filename();
        }
    }
    return attribute(device / "parent");
}

rdma_port read_port(const fs::path& device, const fs::path& folder) {
    rdma_port port;
    port.number = number_in(folder.filename(), 0);
    port.state = state_in(folder / "state");
    port.physical_state = state_in(folder / "phys_state");
    port.link_layer = attribute(folder / "link_layer");
    port.rate = attribute(folder / "rate");
    port.interface = interface_of(device, folder, port.number);
    return port;
}

/// Each line of `resource` is one BAR's first address, last address and flags.
std::optional<std::size_t> read_bar1(const fs::path& device) {
    std::istringstream lines(contents(device / "resource"));
    std::string bar0;
    std::uint64_t first = 0;
    std::uint64_t last = 0;
    std::getline(lines, bar0) >> std::hex >> first >> last;
    return lines && last > first ? std::optional(last - first + 1) : std::nullopt;
}

/// Whether a bridge redirects peer-to-peer traffic, if its extended capabilities can be read.
std::optional<bool> acs_redirects(const fs::path& bridge) {
    constexpr std::size_t first_extended = 0x100;
    constexpr unsigned acs_id = 0x0d;
    constexpr unsigned redirects_or_blocks = 0x04 | 0x08 | 0x20;  // Requests, completions, egress.

    const std::string config = contents(bridge / "config");
    if (config.size() < first_extended) {
        return std::nullopt;
    }
    const auto word = [&config](std::size_t at) {
        return static_cast<unsigned char>(config[at]) +
               256U * static_cast<unsigned char>(config[at + 1]);
    };
    std::size_t at = first_extended;
    // The count ends a list that a faulty device has made circular.
    for (std::size_t left = config.size() / 4;
         left > 0 && at >= first_extended && at + 8 <= config.size(); --left) {
        if (word(at) == acs_id) {
            return (word(at + 6) & redirects_or_blocks) != 0;
        }
        at = (word(at + 2) >> 4U) & ~3U;
    }
    return false;
}

/// The host bridge, the bridges below it, and the device.
std::vector<fs::path> chain_to(const pci_place& device) {
    std::vector<fs::path> chain;
    fs::path so_far;
    for (const fs::path& part : device.path) {
        so_far /= part;
        if (!chain.empty() || is_host_bridge(part)) {
            chain.push_back(so_far);
        }
    }
    return chain;
}

pcie_distance distance_of(std::size_t common, int node_a, int node_b) {
    if (common > 0) {
        return common > 1 ? pcie_distance::one_switch : pcie_distance::host_bridge;
    }
    return node_a >= 0 && node_b >= 0 && node_a != node_b ? pcie_distance::across_sockets
                                                          : pcie_distance::one_socket;
}

}  // namespace

std::vector<rdma_device> read_rdma_devices(const fs::path& sys) {
    std::vector<rdma_device> devices;
    for (const fs::path& folder : entries_of(sys / "class/infiniband")) {
        rdma_device& device = devices.emplace_back();
        device.name = folder.filename();
        device.firmware = attribute(folder / "fw_ver");
        device.pci = place_of(folder / "device");
        for (const fs::path& port : entries_of(folder / "ports")) {
            device.ports.push_back(read_port(folder, port));
        }
    }
    return devices;
}

std::vector<gpu> read_gpus(const fs::path& sys) {
    std::vector<gpu> gpus;
    for (const fs::path& folder : entries_of(sys / "bus/pci/devices")) {
        // Class 3 is display controllers, which leaves out a card's audio function and NVSwitch.
        if (attribute(folder / "vendor") == "0x10de" &&
            attribute(folder / "class").starts_with("0x03")) {
            gpu& found = gpus.emplace_back();
            found.pci = place_of(folder);
            found.bar1 = read_bar1(folder);
        }
    }
    return gpus;
}

pcie_route read_route(const pci_place& a, const pci_place& b) {
    const std::array chains{chain_to(a), chain_to(b)};
    if (chains[0].empty() || chains[1].empty()) {
        return {};
    }
    const std::size_t common = std::ranges::mismatch(chains[0], chains[1]).in1 - chains[0].begin();
    pcie_route route{distance_of(common, a.numa_node, b.numa_node), true, {}};
    for (const auto& chain : chains) {
        for (std::size_t at = std::max<std::size_t>(common, 1); at + 1 < chain.size(); ++at) {
            const std::optional<bool> redirects = acs_redirects(chain[at]);
            route.acs_known = route.acs_known && redirects.has_value();
            if (redirects.value_or(false)) {
                route.redirecting.push_back(chain[at].filename());
            }
        }
    }
    return route;
}

std::optional<std::string> read_peer_memory(const fs::path& sys) {
    for (const fs::path folder : {"module/nvidia_peermem", "kernel/mm/memory_peers/nv_mem",
                                  "kernel/mm/memory_peers/nv_mem_nc"}) {
        if (const std::string version = attribute(sys / folder / "version"); !version.empty()) {
            return folder.filename().string() + ' ' + version;
        }
    }
    return std::nullopt;
}

}  // namespace millrace::info
