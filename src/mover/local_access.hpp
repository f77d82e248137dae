#pragma once

#include <cstdint>
#include <memory>

#include "base/waker.hpp"

/// Within one process the receiver's GPU reads the sender's buffer itself, and would fault if it
/// were freed. So a send that ends early completes only once its key has no readers.
namespace millrace::detail::local_access {

/// A new key, which is never zero.
std::uint64_t open();

/// Counts as a reader for its life. Null once the key is closed.
std::shared_ptr<void> read(std::uint64_t key);

/// Admits no more readers, and says whether the last has gone. If not, `wake` is called when it
/// has.
bool close(std::uint64_t key, waker& wake) noexcept;

}  // namespace millrace::detail::local_access
