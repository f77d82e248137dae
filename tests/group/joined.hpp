#pragma once

#include <chrono>
#include <millrace/millrace.hpp>
#include <thread>

#include "support/catch.hpp"

namespace millrace::test {

/// A fresh job for each test, so that none finds connections already made.
struct joined {
    context ctx{};
    communicator world = communicator::world(ctx);
    const int rank = world.rank();
    const int size = world.size();
    const int next = (rank + 1) % size;
    const int previous = (rank + size - 1) % size;
};

inline auto bytes(int& value) {
    return boost::asio::buffer(&value, sizeof value);
}

template <class Condition>
bool eventually(Condition holds) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
    while (!holds()) {
        if (std::chrono::steady_clock::now() > deadline) {
            return false;
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return true;
}

}  // namespace millrace::test
