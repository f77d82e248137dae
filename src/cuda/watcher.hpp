#pragma once

#include <functional>

namespace millrace::detail::cuda {

/// Has the process's watcher thread call `done` until it returns true: soon at first, and then
/// less often, down to once a millisecond. False if there can be no such thread.
///
/// CUDA has no descriptor to sleep on. Its host callbacks share one thread with the application's,
/// cannot be withdrawn, and hold up the stream that they are in; asking does none of that.
bool watch(const void* owner, std::function<bool()> done) noexcept;

/// On return, none of `owner`'s functions is running or will be called.
void unwatch(const void* owner) noexcept;

}  // namespace millrace::detail::cuda
