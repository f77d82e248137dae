#define CATCH_CONFIG_RUNNER
// Catch2's own signal handlers would hide whether the library installs any.
#define CATCH_CONFIG_NO_POSIX_SIGNALS
#include <cstdlib>
#include <iostream>

#include "support/catch.hpp"

void millrace::test::skip_program(std::string_view reason) {
    std::cout << "skipped: " << reason << '\n' << std::flush;
    std::_Exit(77);
}

int main(int argc, char** argv) {
    return Catch::Session().run(argc, argv) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
