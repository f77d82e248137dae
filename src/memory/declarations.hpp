#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "memory/interval_tree.hpp"
#include "memory/registration_cache.hpp"

namespace millrace::detail {

/// What every `declared_range` really is.
struct declaration : declared_range, interval_node {
    bool eager = false;                  ///< Its whole registrations are never evicted.
    std::atomic<bool> in_pieces{false};  ///< Registering it whole has failed.
    std::atomic<int> pinning{0};         ///< Threads that are to register it whole.
    std::atomic<bool> retracted{false};
    std::shared_ptr<declaration> self;  ///< The set's own reference.
};

/// One context's declared ranges. Thread-safe.
class declaration_set {
public:
    declaration_set() = default;
    declaration_set(const declaration_set&) = delete;
    declaration_set& operator=(const declaration_set&) = delete;
    ~declaration_set() { close(); }

    void add(const std::shared_ptr<declaration>& declared) noexcept;

    /// Marks it retracted. The result may be the last reference, and unmap a block.
    std::shared_ptr<declaration> remove(const declared_range& declared) noexcept;

    /// Removes all, and ignores later additions.
    void close() noexcept;

    [[nodiscard]] std::shared_ptr<declaration> containing(interval range) const noexcept;

    [[nodiscard]] std::vector<std::shared_ptr<declaration>> eager() const;

    /// A stretch around `range` that no declaration touches, or an empty one.
    [[nodiscard]] interval clear_around(interval range) const noexcept;

    /// Counts the additions.
    [[nodiscard]] const std::atomic<std::uint64_t>& version() const noexcept { return version_; }

private:
    mutable std::mutex mutex_;
    interval_tree<declaration> tree_;
    std::atomic<bool> empty_{true};
    std::atomic<std::uint64_t> version_{0};
    bool closed_ = false;
};

}  // namespace millrace::detail
