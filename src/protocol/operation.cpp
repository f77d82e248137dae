#include "protocol/operation.hpp"

#include "protocol/engine.hpp"
#include "protocol/inbound.hpp"
#include "protocol/outbound.hpp"

namespace millrace::detail {

void operation::transfer_deleter::operator()(transfer* ended) const noexcept {
    delete ended;
}

void operation::finish(engine& owner, const error_code& ec) noexcept {
    list_hook<>::unlink();
    if (moving) {
        moving->end(ec);
        return;
    }
    owner.completions.complete(done, ec);
    delete this;
}

send_operation::send_operation(completion& result, buffer_list&& bytes, connection& to,
                               std::uint32_t in_space) noexcept
    : operation(result, std::move(bytes)), space(in_space), peer(to) {
    peer.retain();
}

send_operation::~send_operation() {
    peer.release();
}

void send_operation::cancel(const error_code& why) noexcept {
    peer.out.withdraw(*this, why);
}

void send_operation::abandon() noexcept {
    if (progress == stage::queued) {
        cancel(operation_aborted());
    } else if (progress != stage::ended) {
        peer.abort();
    }
}

outbound& send_operation::supplier() {
    if (!moving) {
        moving.reset(new outbound(*this));
    }
    return static_cast<outbound&>(*moving);
}

void receive_operation::cancel(const error_code& why) noexcept {
    if (list_hook<>::linked()) {
        owner.matching.withdraw(*this, why);
    }
}

void receive_operation::abandon() noexcept {
    if (list_hook<>::linked()) {
        cancel(operation_aborted());
    } else {
        moving->abandon();
    }
}

inbound& receive_operation::fetcher() {
    if (!moving) {
        moving.reset(new inbound(*this));
    }
    return static_cast<inbound&>(*moving);
}

}  // namespace millrace::detail
