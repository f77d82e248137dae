// A shared object with the cache linked into it, for a test to load and unload.

#include "counting_registrar.hpp"
#include "memory/registration_cache.hpp"

using namespace millrace;

extern "C" [[gnu::visibility("default")]] bool cache_once(std::byte* data, std::size_t size) {
    struct : detail::waker {
        void wake() noexcept override {}
    } nobody;
    detail::fallback_log fallbacks;
    detail::registration_cache cache({}, nullptr, fallbacks, nobody);
    const auto nic = std::make_shared<test::counting_registrar>();
    cache.add_domain(nic);
    return cache.acquire(*nic, {data, size}, detail::access::source, {}).tier() == tier::cached;
}
