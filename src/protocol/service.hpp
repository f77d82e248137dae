#pragma once

#include <vector>

#include "base/blocks.hpp"
#include "base/intrusive_list.hpp"
#include "protocol/pending.hpp"
#include "protocol/wire.hpp"

namespace millrace::detail {

class connection;
class open_grant;

/// The owner's part in a read or a write that it was asked to serve: a send from the granted
/// memory, or a receive into it.
class service final : public inner_operation, public list_hook<> {  // NOLINT(*-virtual-class-*)
public:
    service(connection& from, open_grant& of, const wire::control& request,
            std::size_t block_size) noexcept;
    service(const service&) = delete;
    service& operator=(const service&) = delete;
    ~service();

    [[nodiscard]] std::size_t blocks() const noexcept {
        return block_size_ != 0 ? size_ / block_size_ : 0;
    }
    [[nodiscard]] bool writes() const noexcept { return writes_; }

    /// Starts once it has all its indices. False if these are not some of them.
    bool on_indices(frame_view more);

    // Each ends it soon.

    void stop() noexcept;
    void on_revoked(time_point now) noexcept;

private:
    void on_done() noexcept override;
    void end_unstarted() noexcept;

    connection& peer_;
    open_grant& grant_;
    std::uint32_t id_;
    bool writes_;
    bool started_ = false;
    bool denied_ = false;
    std::size_t offset_;
    std::size_t size_;
    std::size_t block_size_;
    std::vector<std::uint32_t> indices_;
};

}  // namespace millrace::detail
