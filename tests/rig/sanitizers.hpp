#pragma once

// Whether a sanitizer has replaced the allocator, which makes figures of memory meaningless.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define MILLRACE_TEST_SANITIZED 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define MILLRACE_TEST_SANITIZED 1
#endif
#endif

#ifndef MILLRACE_TEST_SANITIZED
#define MILLRACE_TEST_SANITIZED 0
#endif
