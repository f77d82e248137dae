#include "group/launcher.hpp"

#include <charconv>
#include <cstdlib>

#include "connect/address.hpp"
#include "group/absence.hpp"

namespace millrace::detail {
namespace {

// What a card starts with.
constexpr char card_follows = '+';
constexpr char failure_follows = '!';

}  // namespace

std::string variable(const char* name) {
    const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
    return std::string(trim(value != nullptr ? value : ""));
}

int number_in(const char* name, int least, int most, error_code& ec) {
    const std::string value = variable(name);
    const std::string_view text = value;
    int number = 0;
    const auto [rest, problem] = std::from_chars(text.begin(), text.end(), number);
    if (problem == std::errc{} && rest == text.end() && number >= least && number <= most) {
        return number;
    }
    if (!ec) {
        ec = make_error(error::startup_failed, name, " is ",
                        text.empty() ? "not set" : concat('"', printable(text), '"'),
                        ", but must be a whole number from ", least, " to ", most);
    }
    return least;
}

time_point startup_deadline(const settings& limits) noexcept {
    const std::chrono::milliseconds limit = limits.startup_timeout;
    return limit.count() != 0 ? core::deadline_after(limit) : never;
}

error_code too_late(const std::vector<int>& missing, const settings& limits) {
    return make_error(error::startup_failed,
                      absence_of(missing, format_duration(limits.startup_timeout)));
}

std::vector<std::string> launcher::share(const std::string& card, error_code& ec) {
    std::vector<std::string> cards;
    if (!failure_) {
        cards = exchange(ec ? failure_follows + printable(ec.message()) : card_follows + card,
                         failure_);
        failure_ = failure_ ? failure_ : ec;
    }
    for (int each = 0; !failure_ && each < size; ++each) {
        const bool failed = !cards[each].starts_with(card_follows);
        cards[each].erase(0, 1);
        if (failed) {
            failure_ = make_error(error::startup_failed, "rank ", each,
                                  " could not start: ", printable(cards[each]));
        }
    }
    ec = failure_;
    return ec ? std::vector<std::string>() : cards;
}

}  // namespace millrace::detail
