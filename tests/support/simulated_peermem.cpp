// What nvidia-peermem is to a real GPU: it lets `ibv_reg_mr` take a simulated device's addresses.
// The linker sends the program's calls here (`--wrap`), so the names are not ours to choose.

#include <infiniband/verbs.h>

#include "support/simulated_device.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {

ibv_mr* __real_ibv_reg_mr_iova2(ibv_pd* domain, void* address, size_t size, uint64_t iova,
                                unsigned access);

ibv_mr* __wrap_ibv_reg_mr_iova2(ibv_pd* domain, void* address, size_t size, uint64_t iova,
                                unsigned access) {
    void* pages = millrace::test::simulated_device::backing_anywhere(address);
    return __real_ibv_reg_mr_iova2(domain, pages, size, iova, access);
}

ibv_mr* __wrap_ibv_reg_mr(ibv_pd* domain, void* address, size_t size, int access) {
    return __wrap_ibv_reg_mr_iova2(domain, address, size, millrace::detail::address_of(address),
                                   static_cast<unsigned>(access));
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
