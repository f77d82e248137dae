#include <array>
#include <millrace/status.hpp>

#include "base/text.hpp"

namespace millrace {
namespace {

template <class Enum, class... Names>
std::string_view name_of(Enum value, Names... in_order) noexcept {
    const std::array<std::string_view, sizeof...(Names)> names{in_order...};
    const auto index = static_cast<std::size_t>(value);
    return index < names.size() ? names[index] : "unknown";
}

}  // namespace

std::string to_string(endpoint_id value) {
    return std::to_string(static_cast<std::uint64_t>(value));
}

std::string_view to_string(transport value) noexcept {
    return name_of(value, "auto", "shm", "rdma", "tcp", "self");
}

std::string_view to_string(protocol value) noexcept {
    return name_of(value, "none", "eager", "rendezvous", "mapped", "staged", "device-copy",
                   "one-sided");
}

std::string_view to_string(tier value) noexcept {
    return name_of(value, "none", "registered", "cached", "per-operation");
}

std::string to_string(const path& value) {
    const std::string way =
        detail::concat(to_string(value.transport), '/', to_string(value.protocol));
    return value.tier == tier::none ? way : detail::concat(way, '/', to_string(value.tier));
}

}  // namespace millrace
