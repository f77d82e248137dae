#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>

namespace millrace::test {

/// Every choice of a simulation, from one seed, the same on every standard library.
class dice {
public:
    explicit dice(std::uint64_t seed) noexcept : state_(seed) {}

    std::size_t below(std::size_t bound) noexcept {
        std::uint64_t mixed = state_ += 0x9e3779b97f4a7c15;
        mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
        mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
        return (mixed ^ (mixed >> 31)) % bound;
    }

    bool one_in(std::size_t odds) noexcept { return below(odds) == 0; }

    template <class T>
    T pick(std::initializer_list<T> choices) noexcept {
        return choices.begin()[below(choices.size())];
    }

private:
    std::uint64_t state_;
};

/// The first invariant that a simulation broke. Checks run inside the engine, which cannot unwind.
class verdict {
public:
    void expect(bool holds, const char* what) {
        if (!holds && broken_.empty()) {
            broken_ = what;
        }
    }
    [[nodiscard]] const std::string& broken() const noexcept { return broken_; }

private:
    std::string broken_;
};

}  // namespace millrace::test
