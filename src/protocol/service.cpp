#include "protocol/service.hpp"

#include "mover/remote_copy.hpp"
#include "protocol/engine.hpp"
#include "protocol/grant_table.hpp"

namespace millrace::detail {

service::service(connection& from, open_grant& of, const wire::control& request,
                 std::size_t block_size) noexcept
    : peer_(from),
      grant_(of),
      id_(request.id),
      writes_(static_cast<permission>(request.reach) == permission::write),
      offset_(request.offset),
      size_(request.size),
      block_size_(block_size) {
    peer_.retain();
    grant_.add(*this);
}

service::~service() {
    unlink();
    grant_.end_if_unused();
    peer_.release();
}

bool service::on_indices(frame_view more) {
    if (started_) {
        return true;  // It was stopped before they had all come.
    }
    const std::size_t count = more.size() / sizeof(std::uint32_t);
    if (more.size() % sizeof(std::uint32_t) != 0 || count > blocks() - indices_.size()) {
        return false;
    }
    indices_.reserve(blocks());
    indices_.resize(indices_.size() + count);
    copy_bytes(std::as_writable_bytes(std::span(indices_).last(count)).data(), more.data(),
               more.size());
    if (indices_.size() < blocks()) {
        return true;
    }
    remote_range wanted{0, offset_, {}};
    if (block_size_ != 0) {
        wanted.layout = {block_size_, std::move(indices_)};
    }
    denied_ = !wanted.fits(size_, grant_.pool().size());
    if (denied_) {
        end_unstarted();
        return true;
    }
    buffer_list part =
        grant_.pool().part(offset_, size_, std::move(wanted.layout), peer_.owner().moving().gpu());
    const std::uint64_t tag = wire::access_tag(id_, writes_);
    writes_ ? peer_.receive_inner(*this, tag, std::move(part))
            : peer_.send_inner(*this, wire::access_space, tag, std::move(part));
    started_ = true;
    return true;
}

void service::end_unstarted() noexcept {
    if (!std::exchange(started_, true)) {
        peer_.owner().completions().complete(*this, operation_aborted());
    }
}

void service::stop() noexcept {
    work != nullptr ? work->abort(operation_aborted()) : end_unstarted();
}

void service::on_revoked(time_point now) noexcept {
    denied_ = true;
    peer_.owner().completions().abort(*this, operation_aborted(), now);
    end_unstarted();
}

void service::on_done() noexcept {
    const wire::verdict failure = denied_ ? wire::verdict::denied : wire::verdict::failed;
    peer_.grants().conclude(id_, error || result.size != size_ ? failure : wire::verdict::served);
}

}  // namespace millrace::detail
