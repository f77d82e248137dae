#pragma once

#include <cstddef>

#include "plan.hpp"

namespace millrace::bench {

/// A line on standard error, when that is a terminal, that says how far a long run has come.
class progress {
public:
    explicit progress(std::size_t rows);
    progress(const progress&) = delete;
    progress& operator=(const progress&) = delete;
    ~progress() { clear(); }

    /// `share` of row number `row`, counted from zero, is done.
    void show(std::size_t row, double share);

    /// Makes way for other output.
    void clear();

private:
    std::size_t rows_;
    bool terminal_;
    bool visible_ = false;
    clock::time_point start_ = clock::now();
    clock::time_point next_;
};

}  // namespace millrace::bench
