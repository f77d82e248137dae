#include "progress.hpp"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <iostream>

#include "text.hpp"

namespace millrace::bench {

using namespace std::chrono_literals;

progress::progress(std::size_t rows)
    : rows_(rows), terminal_(::isatty(STDERR_FILENO) == 1), next_(start_ + 1s) {}

void progress::show(std::size_t row, double share) {
    const auto now = clock::now();
    if (!terminal_ || now < next_) {
        return;
    }
    next_ = now + 200ms;
    const double done =
        (static_cast<double>(row) + std::min(share, 1.0)) / static_cast<double>(rows_);
    std::string line = concat("\rrow ", row + 1, " of ", rows_, ", ", std::lround(done * 100), '%');
    if (done > 0) {
        const seconds left = (now - start_) * (1 - done) / done;
        line += concat(", about ", std::lround(std::ceil(left.count())), " s left");
    }
    std::cerr << line + "\033[K";
    visible_ = true;
}

void progress::clear() {
    if (visible_) {
        std::cerr << "\r\033[K";
        visible_ = false;
        next_ = {};
    }
}

}  // namespace millrace::bench
