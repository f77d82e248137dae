#pragma once

#include "mover/remote_copy.hpp"
#include "protocol/pending.hpp"
#include "protocol/wire.hpp"

namespace millrace::detail {

class connection;
class known_grant;
struct same_grant;
struct unasked;

/// What the caller of a read or a write wants.
struct access_order {
    permission way = permission::read;
    remote_range theirs;
    std::optional<std::uint64_t> notify;
};

/// A read or a write. The NIC makes it where the owner has `granted` that. Otherwise the owner is
/// asked to serve it, and its bytes go as one message.
// NOLINTNEXTLINE(*-multiple-inheritance)
class pending_access final : public pending,
                             public list_hook<>,
                             public list_hook<same_grant>,
                             public list_hook<unasked>,
                             public pooled {
public:
    pending_access(operation& of, connection& to, access_order&& order,
                   buffer_list&& ours) noexcept;
    ~pending_access() override;

    /// `direct` may be null.
    void start(const conditions& how, std::shared_ptr<known_grant> direct) noexcept;

    void cancel(const error_code& why) noexcept override;
    void abort(const error_code& why) noexcept override;
    void abandon() noexcept override;

    // For the `access_queue`.

    [[nodiscard]] bool asking() const noexcept { return stage_ == stage::asking; }
    [[nodiscard]] std::size_t cost() const noexcept {
        return wire::cost_of_access(order_.theirs.layout.indices().size());
    }

    // These two are false if the link has no room.
    bool begin_request(std::uint32_t id);
    bool end_request();

    void on_verdict(wire::verdict given) noexcept;
    void on_shut(const error_code& why) noexcept;

private:
    enum class stage : std::uint8_t {
        copying,     ///< By the NIC, or waiting for its stream.
        queued,      ///< To be asked for.
        asking,      ///< The request is partly sent.
        moving,      ///< Its message is.
        confirming,  ///< Waiting for the verdict.
        notifying,
    };

    class access_copy;

    struct step final : inner_operation {  // NOLINT(*-virtual-class-destructor)
        explicit step(pending_access& of) noexcept : owner(of) {}
        void on_done() noexcept override { owner.on_step_done(); }

        pending_access& owner;
    };

    [[nodiscard]] bool writes() const noexcept { return order_.way == permission::write; }
    void line_up() noexcept;
    void on_copied(const error_code& ec) noexcept;
    void on_step_done() noexcept;
    void recall() noexcept;
    void on_moved() noexcept;
    void finish(const error_code& ec) noexcept;

    connection& peer_;
    access_order order_;
    buffer_list ours_;
    stage stage_ = stage::copying;
    bool awaits_verdict_ = false;
    bool recalled_ = false;
    std::uint32_t id_ = 0;
    std::size_t indices_sent_ = 0;
    error_code failure_;  ///< The first.
    std::shared_ptr<known_grant> direct_;
    std::unique_ptr<remote_copy> copy_;
    step step_{*this};
};

}  // namespace millrace::detail
