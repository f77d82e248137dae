#include "group/job_key.hpp"

#include <barrier>
#include <thread>

#include "support/catch.hpp"

namespace millrace::test {
namespace {

/// Ranks as threads, with all that they said to each other.
class overheard_meeting {
public:
    explicit overheard_meeting(const std::vector<std::string>& given)
        : keys(given.size()), errors(given.size()), cards_(given.size()), all_(std::ssize(given)) {
        std::vector<std::jthread> ranks;
        ranks.reserve(given.size());
        for (int rank = 0; rank < std::ssize(given); ++rank) {
            ranks.emplace_back([&, rank] {
                seat own(*this, rank);
                keys[rank] = detail::agree_on_key(own, given[rank], errors[rank]);
            });
        }
    }

    std::vector<std::string> keys;
    std::vector<error_code> errors;
    std::string overheard;

private:
    class seat final : public detail::launcher {
    public:
        seat(overheard_meeting& at, int number) : at_(at) {
            rank = number;
            size = static_cast<int>(at.cards_.size());
        }

    private:
        error_code convene() override { return {}; }

        std::vector<std::string> exchange(const std::string& card, error_code& /*ec*/) override {
            at_.cards_[rank] = card;
            at_.all_.arrive_and_wait();
            std::vector<std::string> cards = at_.cards_;
            for (int each = 0; each < size && rank == 0; ++each) {
                at_.overheard += cards[each];
            }
            at_.all_.arrive_and_wait();
            return cards;
        }

        overheard_meeting& at_;
    };

    std::vector<std::string> cards_;
    std::barrier<> all_;
};

}  // namespace

TEST_CASE("ranks without a key agree on a fresh one, which none of them says aloud") {
    const overheard_meeting first({"", "", ""});
    const overheard_meeting second({"", "", ""});
    CHECK(first.errors == std::vector<error_code>(3));
    CHECK(first.keys == std::vector(3, first.keys[0]));
    CHECK(first.keys[0].size() == 64);
    CHECK(first.keys[0] != second.keys[0]);
    CHECK(first.overheard.find(first.keys[0]) == std::string::npos);
}

TEST_CASE("ranks that were given a key keep it, and do not say it") {
    const overheard_meeting met({"sesame", "sesame"});
    CHECK(met.errors == std::vector<error_code>(2));
    CHECK(met.keys == std::vector<std::string>(2, "sesame"));
    CHECK(met.overheard.find("sesame") == std::string::npos);
}

TEST_CASE("every rank is told when only some were given a key") {
    const overheard_meeting met({"", "sesame", ""});
    for (const error_code& each : met.errors) {
        CHECK(each.message().find("rank 1 has a key and rank 0 has none") != std::string::npos);
    }
}

}  // namespace millrace::test
