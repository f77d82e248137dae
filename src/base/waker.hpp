#pragma once

namespace millrace::detail {

/// Gets the engine run soon, even if every thread is asleep.
class waker {
public:
    virtual ~waker() = default;

    /// Safe from any thread. It takes no lock and does not allocate.
    virtual void wake() noexcept = 0;
};

}  // namespace millrace::detail
