#include "printer.hpp"

#include <cmath>
#include <cstdlib>
#include <iomanip>
#include <ostream>
#include <set>

#include "json.hpp"
#include "text.hpp"

namespace millrace::bench {
namespace {

struct cell_text {
    bool for_people;

    std::string operator()(std::monostate /*none*/) const { return for_people ? "-" : ""; }
    std::string operator()(std::uint64_t count) const { return concat(count); }
    std::string operator()(double value) const { return format_figure(value, for_people ? 3 : 6); }
    std::string operator()(const std::string& text) const { return text; }
    std::string operator()(byte_count bytes) const {
        return for_people ? format_size(bytes.value) : concat(bytes.value);
    }
};

void write_fallbacks(const report& results, std::ostream& out) {
    std::set<std::string> reasons;
    for (const row& each : results.rows) {
        reasons.insert(each.sender.fallbacks.begin(), each.sender.fallbacks.end());
        reasons.insert(each.receiver.fallbacks.begin(), each.receiver.fallbacks.end());
    }
    for (const std::string& reason : reasons) {
        out << "Slower path: " << reason << '\n';
    }
}

}  // namespace

printer::printer(const report& results, format style, std::ostream& out, std::ostream& notes)
    : results_(results),
      style_(style),
      out_(out),
      notes_(notes),
      columns_(columns_of(results.plan)) {
    std::erase_if(columns_, [style](const column& each) {
        return (style == format::table ? each.heading : each.key).empty();
    });
}

void printer::begin() {
    if (style_ == format::table) {
        out_ << title_of(results_) << '\n' << conditions_of(results_) << "\n\n";
    }
    write_line([&](const column& each) { return style_ == format::csv ? each.key : each.heading; });
}

void printer::add(const row& measured) {
    write_line([&](const column& each) {
        return std::visit(cell_text{style_ == format::table}, each.read(measured));
    });
}

void printer::end() {
    if (style_ == format::json) {
        out_ << to_json(results_) << '\n';
    } else if (style_ == format::csv) {
        write_fallbacks(results_, notes_);
    } else {
        out_ << '\n';
        write_best();
        write_fallbacks(results_, out_);
        out_ << "Payloads checked."
             << (results_.plan.mode == mode::latency
                     ? ""
                     : " Figures are medians over rounds; GB/s is 10^9 bytes a second.")
             << '\n';
    }
    out_.flush();
}

void printer::write_line(const std::function<std::string(const column&)>& text_of) {
    if (style_ == format::json) {
        return;
    }
    const char* separator = "";
    for (const column& each : columns_) {
        out_ << separator;
        if (style_ == format::table) {
            out_ << (each.width < 0 ? std::left : std::right) << std::setw(std::abs(each.width));
        }
        out_ << text_of(each);
        separator = style_ == format::table ? "  " : ",";
    }
    out_ << '\n' << std::flush;
}

void printer::write_best() {
    const row* const best = best_row(results_);
    if (best == nullptr) {
        return;
    }
    const row& whole = results_.rows.front();
    const std::string speed = concat(format_figure(best->gb_per_s()), " GB/s");
    if (best == &whole) {
        out_ << "Best: the whole message, " << speed << ".\n";
    } else {
        out_ << "Best: " << format_size(best->setting.piece) << " chunks, " << best->setting.depth
             << " in flight, " << speed << " ("
             << format_figure(best->gb_per_s() / whole.gb_per_s())
             << " times the whole message).\n";
    }
    if (const auto plain = results_.copy_gb_per_s) {
        out_ << "That is " << std::lround(100 * best->gb_per_s() / *plain)
             << "% of a plain copy within this process, " << format_figure(*plain) << " GB/s.\n";
    }
}

}  // namespace millrace::bench
