#pragma once

#include <memory>

namespace millrace::detail {

class core;

/// Has a normal end of the process wait until this context's completed sends have been delivered.
/// It closes nothing, since other threads and exit handlers may still be using it.
void deliver_at_exit(const std::shared_ptr<core>& user);

}  // namespace millrace::detail
