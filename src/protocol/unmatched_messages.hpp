#pragma once

#include <list>
#include <set>
#include <tuple>

#include "protocol/arrival.hpp"

namespace millrace::detail {

/// The messages that wait for a receive, in the order in which they came.
///
/// Most receives take one of the first, so a search starts as a scan. Once scans have cost about
/// what an index would, one is built for that kind of receive: its mask, and whether it names a
/// sender. It is kept up until no message waits.
class unmatched_messages {
public:
    /// The earliest message that a receive with this key accepts.
    [[nodiscard]] arrival* find(const match_key& wanted) noexcept {
        return count_ == 0 ? nullptr : search(wanted);
    }

    void add(arrival& message) noexcept;
    void remove(arrival& message) noexcept;

    [[nodiscard]] std::size_t size() const noexcept { return count_; }
    [[nodiscard]] arrival* oldest() const noexcept { return count_ == 0 ? nullptr : &all_.front(); }

private:
    /// Brings together the messages that one receive of its kind accepts, oldest first.
    struct order {
        using is_transparent = void;
        using place = std::tuple<std::uint32_t, std::uint64_t, std::uint64_t, std::uint64_t>;

        [[nodiscard]] place place_of(const arrival* message) const noexcept;
        [[nodiscard]] static place place_of(const place& given) noexcept { return given; }
        bool operator()(const auto& one, const auto& other) const noexcept {
            return place_of(one) < place_of(other);
        }
        bool operator==(const order&) const = default;

        std::uint64_t mask;
        bool any_source;
    };

    using index = std::set<arrival*, order, block_allocator<arrival*>>;

    arrival* search(const match_key& wanted) noexcept;
    arrival* scan(const match_key& wanted, order kind) noexcept;
    void build_index(order kind) noexcept;

    std::size_t count_ = 0;
    intrusive_list<arrival, arrival_order> all_;
    std::list<index> indexes_;  ///< The most recently used first.
    std::size_t scanned_ = 0;   ///< Messages that long scans have passed since an index was built.
    std::uint64_t next_sequence_ = 0;
};

}  // namespace millrace::detail
