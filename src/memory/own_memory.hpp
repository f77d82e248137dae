#pragma once

namespace millrace::detail {

/// True only for an address in the caller's live stack or in the `brk` heap, where no driver can
/// have put device memory. It makes no system call after a thread's first use.
bool on_stack_or_heap(const void* address) noexcept;

}  // namespace millrace::detail
