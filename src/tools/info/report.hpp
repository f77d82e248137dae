#pragma once

#include <string>
#include <vector>

#include "base/settings.hpp"
#include "tools/info/survey.hpp"
#include "tools/info/trial.hpp"

namespace millrace::info {

struct report {
    std::string version;
    std::vector<trial> paths;
    survey machine;
    std::vector<finding> advice;
};

constexpr std::string_view name_of(pcie_distance distance) {
    constexpr std::array names{"unknown", "one switch", "one host bridge", "one socket",
                               "across sockets"};
    return names.at(static_cast<std::size_t>(distance));
}

std::string as_text(const report& all);
std::string as_json(const report& all);
std::string as_text(const std::vector<detail::setting_description>& settings);
std::string as_json(const std::vector<detail::setting_description>& settings);

}  // namespace millrace::info
