#include "group/placement.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "connect/interfaces.hpp"

namespace millrace::detail {
namespace {

/// The same for two processes exactly when they share a loopback interface.
std::string network_identity() {
    struct stat space{};
    ::stat("/proc/self/ns/net", &space);
    return concat(host_identity(), '/', space.st_ino);
}

/// This rank's address as far as it can tell alone.
ip_address first_guess(const launcher& job, const settings& limits, error_code& ec) {
    if (limits.interface.empty() && !job.first_host.empty() && job.rank != 0) {
        return local_address_towards(job.first_host, ec);
    }
    std::vector<interface_address> all = list_interfaces(ec);
    if (ec) {
        return {};
    }
    const ip_address four = choose_interface(all, limits.interface, AF_INET, ec);
    const bool usable = !ec && !four.host().starts_with("127.");
    return usable ? four : choose_interface(std::move(all), limits.interface, AF_INET6, ec);
}

std::string_view network_of(std::string_view card) {
    return card.substr(0, card.find(' '));
}

}  // namespace

std::string host_identity() {
    std::array<char, 256> name{};
    ::gethostname(name.data(), name.size() - 1);
    std::string boot;
    std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
    return concat(std::hash<std::string_view>{}(name.data()), '/', boot);
}

std::string choose_listen_address(launcher& job, const settings& limits, error_code& ec) {
    constexpr const char* loopback = ":0";
    ec = job.convene();
    if (ec || job.one_host) {
        return loopback;
    }
    const ip_address guess = first_guess(job, limits, ec);
    if (ec) {
        return {};
    }
    const std::vector<std::string> cards =
        job.exchange(concat(network_identity(), ' ', guess.host()), ec);
    if (ec) {
        return {};
    }
    const std::string_view first = network_of(cards.front());
    const auto stranger = std::ranges::find_if(
        cards, [first](const std::string& card) { return network_of(card) != first; });
    if (stranger == cards.end()) {
        return loopback;
    }
    // On rank 0's own host the route to it is loopback, so there the route back decides.
    const bool with_first = network_of(cards[job.rank]) == first;
    if (!limits.interface.empty() || (!with_first && !job.first_host.empty())) {
        return guess.text();
    }
    const std::string& far = with_first ? *stranger : cards.front();
    return local_address_towards(far.substr(far.find(' ') + 1), ec).text();
}

}  // namespace millrace::detail
