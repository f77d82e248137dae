#include "group/launcher.hpp"

namespace millrace::detail {

std::unique_ptr<launcher> join_pmix(const settings& /*limits*/, error_code& ec) {
    ec = make_error(error::startup_failed,
                    "the launcher speaks PMIx, but millrace was built without it; build with "
                    "MILLRACE_WITH_PMIX=ON, or use millrace-run");
    return nullptr;
}

}  // namespace millrace::detail
