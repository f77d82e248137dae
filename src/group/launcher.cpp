#include "group/launcher.hpp"

namespace millrace::detail {

std::unique_ptr<launcher> find_launcher(const settings& /*limits*/, error_code& /*ec*/) {
    return nullptr;
}

}  // namespace millrace::detail
