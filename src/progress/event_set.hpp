#pragma once

#include <atomic>
#include <mutex>

#include "base/unique_fd.hpp"
#include "base/waker.hpp"
#include "protocol/engine.hpp"

namespace millrace::detail {

/// The descriptors of the armed links, as one that either a waiting caller or the progress thread
/// can sleep on.
///
/// Asio's reactor would wake the progress thread for every packet on a socket that it knows, even
/// while a caller is polling that socket. So it sees only a gate, which can be closed.
class event_set final : public link_watcher, public waker {
public:
    /// @throws boost::system::system_error if descriptors have run out.
    event_set();

    error_code watch(connection& armed) noexcept override;
    void forget(connection& ending) noexcept override;
    void wake() noexcept override;

    /// Wakes the connections whose descriptors are ready, and says whether any were. The caller
    /// holds the engine.
    bool collect(engine& owner) noexcept;

    /// Sleeps until there is something to collect, `interrupt` is called, or `deadline` passes.
    /// For one thread at a time.
    void sleep_until(time_point deadline) noexcept;
    void interrupt() noexcept;

    /// Readable while the gate is open and there is something to collect.
    [[nodiscard]] int gate() const noexcept { return gate_.get(); }
    [[nodiscard]] bool gate_open() const noexcept { return gate_open_; }
    void set_gate(bool open) noexcept;

private:
    unique_fd links_;
    unique_fd gate_;
    unique_fd woken_;
    unique_fd interrupted_;
    std::mutex gate_mutex_;
    std::atomic<bool> gate_open_{true};
};

/// Takes ownership of a descriptor that a context cannot do without, or throws.
unique_fd essential_descriptor(int fd);

}  // namespace millrace::detail
