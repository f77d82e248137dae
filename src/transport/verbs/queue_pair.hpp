#pragma once

#include <memory>

#include "transport/verbs/link_buffers.hpp"
#include "transport/verbs/protection_domain.hpp"
#include "transport/verbs/terms.hpp"
#include "transport/verbs/window_pool.hpp"

namespace millrace::detail {

/// Everything that one connection holds of rdma_cm and of the NIC.
class queue_pair {
public:
    queue_pair() = default;
    queue_pair(const queue_pair&) = delete;
    queue_pair& operator=(const queue_pair&) = delete;
    ~queue_pair() { close(); }

    /// Opens the event channel, with a new id on it.
    error_code open();

    /// Opens the event channel and moves a connection request's id to it. The id is kept even on
    /// failure, so that it can be rejected.
    error_code open(unique_cm_id request);

    /// Once the id is bound to a NIC: makes the queues and buffers, and posts every receive.
    error_code equip(std::shared_ptr<protection_domain> domain, buffer_plan wanted);

    /// Disconnects, after which the NIC touches no memory on this connection's behalf. Only the
    /// two descriptors stay.
    void close() noexcept;

    /// Posts again the `count` receive buffers that have been out longest. Returns an errno.
    int post_receives(std::size_t count) noexcept;

    /// Takes the events off the completion channel, and says whether there were any.
    bool take_cq_events() noexcept;

    [[nodiscard]] cm_channel& events() noexcept { return events_; }
    [[nodiscard]] window_pool& windows() noexcept { return windows_; }
    [[nodiscard]] int cm_descriptor() const noexcept { return events_.descriptor(); }
    [[nodiscard]] int cq_descriptor() const noexcept { return cq_channel_->fd; }
    [[nodiscard]] rdma_cm_id* id() const noexcept { return id_.get(); }
    [[nodiscard]] ibv_cq* cq() const noexcept { return cq_.get(); }
    [[nodiscard]] const link_buffers& buffers() const noexcept { return buffers_; }
    [[nodiscard]] const std::shared_ptr<protection_domain>& domain() const { return domain_; }
    [[nodiscard]] const link_terms& terms() const noexcept { return terms_; }
    [[nodiscard]] std::uint32_t send_depth() const noexcept { return send_depth_; }
    [[nodiscard]] std::uint32_t inline_limit() const noexcept { return inline_limit_; }

    /// The `wr_id` of every receive. An error completion tells nothing else about its request.
    static constexpr std::uint64_t receive_id = ~std::uint64_t{0};

private:
    error_code create_queues();
    error_code create_qp();

    // Each depends only on those before it.
    std::shared_ptr<protection_domain> domain_;
    cm_channel events_;
    unique_cm_id id_;
    unique_cq_channel cq_channel_;
    unique_cq cq_;
    link_buffers buffers_;
    unique_cm_qp qp_;
    window_pool windows_;

    link_terms terms_;
    std::uint32_t send_depth_ = 0;
    std::uint32_t inline_limit_ = 0;
    std::uint64_t receives_posted_ = 0;
    std::vector<ibv_recv_wr> receive_chain_;
    std::vector<ibv_sge> receive_targets_;
};

}  // namespace millrace::detail
