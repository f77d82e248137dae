#pragma once

#include <atomic>
#include <boost/asio/any_io_executor.hpp>
#include <memory>

namespace millrace::detail {

class core;

/// A context's executor, and the poller that runs on it.
struct executor_link {
    boost::asio::any_io_executor executor;
    bool polls = false;  ///< It is the application's, not the system's.
    std::atomic<bool> poller_queued{false};
    std::atomic<bool> started{false};  ///< An operation was, since the poller last looked.
};

/// Gives `owner` its executor, or with an empty one the system's. If the executor's execution
/// context is destroyed first, that shuts `owner` down.
void link_executor(const std::shared_ptr<core>& owner, boost::asio::any_io_executor executor);

}  // namespace millrace::detail
