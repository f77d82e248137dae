#include "connect/address.hpp"

#include "fuzz.hpp"

using namespace millrace;
using namespace millrace::detail;
using millrace::test::must_hold;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    error_code ec;
    const parsed_address address = parse_address({reinterpret_cast<const char*>(data), size}, ec);
    if (ec) {
        must_hold(ec == error::invalid_address);
        return 0;
    }
    must_hold(address.host == printable(address.host));
    must_hold(parse_address(format_address(address), ec) == address && !ec);
    return 0;
}
