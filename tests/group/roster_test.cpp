#include "group/roster.hpp"

#include "support/catch.hpp"
#include "transport/self/self.hpp"

namespace millrace::test {

TEST_CASE("a dial that was meant for an earlier owner of the port is not taken for a rank") {
    detail::core in{options{}};
    const detail::driver::session held(in.drive);
    const auto earlier = std::make_shared<detail::roster>(in, *held, 1, 2);
    detail::greeting stale = earlier->own_greeting();
    earlier->disband();

    const auto ranks = std::make_shared<detail::roster>(in, *held, 1, 2);
    detail::greeting fresh = ranks->own_greeting();
    stale.label = fresh.label = 0;
    ranks->on_accepted({detail::make_self_link(), stale, "a rank of the earlier job"});
    CHECK(ranks->known(0) == nullptr);
    ranks->on_accepted({detail::make_self_link(), fresh, "a rank of this job"});
    CHECK(ranks->known(0) != nullptr);
    ranks->disband();
}

}  // namespace millrace::test
