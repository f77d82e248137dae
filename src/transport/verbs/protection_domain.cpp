#include "transport/verbs/protection_domain.hpp"

#include <cerrno>

#include "base/error.hpp"
#include "base/units.hpp"
#include "memory/address_space.hpp"
#include "transport/verbs/addresses.hpp"
#include "transport/verbs/gpudirect.hpp"

namespace millrace::detail {
namespace {

class verbs_region final : public memory_region {
public:
    verbs_region(std::shared_ptr<registrar> domain, unique_mr mr)
        : domain_(std::move(domain)), mr_(std::move(mr)) {
        keys = {.local = mr_->lkey, .remote = mr_->rkey};
    }

private:
    std::shared_ptr<registrar> domain_;
    unique_mr mr_;
};

}  // namespace

error_code protection_domain::open(const rdma_cm_id& id) {
    name_ = ibv_get_device_name(id.verbs->device);
    address_ = without_port(local_address_of(id));
    error_code ec = anchor_channel_.open();
    if (!ec) {
        anchor_ = anchor_channel_.make_id(ec);
    }
    if (ec) {
        return ec;
    }
    if (rdma_bind_addr(anchor_.get(), as_sockaddr(address_)) != 0) {
        return system_failure(error::no_transport, concat("cannot bind to ", name_), errno);
    }
    if (const int failure = ibv_query_device(id.verbs, &limits_); failure != 0) {
        return system_failure(error::no_transport, concat("cannot query ", name_), failure);
    }
    pd_.reset(ibv_alloc_pd(id.verbs));
    if (!pd_) {
        return system_failure(error::no_transport, "cannot allocate a protection domain", errno);
    }
    auto dispatcher = async_dispatcher::share(ec);
    if (!ec) {
        ec = dispatcher->watch(*id.verbs);
    }
    if (!ec) {
        dispatcher_ = std::move(dispatcher);
    }
    return ec;
}

protection_domain::~protection_domain() {
    if (dispatcher_) {
        dispatcher_->unwatch(*pd_->context);
    }
}

unsigned protection_domain::flags_for(access rights) const noexcept {
    // Nothing polls memory for arrival, so the order of the NIC's writes does not matter.
    unsigned flags = IBV_ACCESS_RELAXED_ORDERING;
    if (allows(rights, access::source)) {
        flags |= IBV_ACCESS_REMOTE_READ;
    }
    if (allows(rights, access::sink)) {
        flags |= IBV_ACCESS_LOCAL_WRITE;
        // On iWARP the response to a READ is a write by the peer.
        if (pd_->context->device->transport_type == IBV_TRANSPORT_IWARP) {
            flags |= IBV_ACCESS_REMOTE_WRITE;
        }
    }
    return flags;
}

unique_mr protection_domain::register_host(segment range, access rights) {
    return unique_mr(ibv_reg_mr(pd_.get(), range.data, range.size, flags_for(rights)));
}

unique_mr protection_domain::register_device(int ordinal, segment range, access rights,
                                             std::string& story) {
    const std::size_t page = page_size();
    const std::uintptr_t start = address_of(range.data);
    const std::uintptr_t first_page = round_down(start, page);
    const segment pages{pointer_to(first_page), round_up(start + range.size, page) - first_page};

    error_code ec;
    int dmabuf_failure = 0;
    if (const unique_fd dmabuf = options_.gpu->export_dmabuf(ordinal, pages, ec)) {
        unique_mr mr(ibv_reg_dmabuf_mr(pd_.get(), start - first_page, range.size, start,
                                       dmabuf.get(), static_cast<int>(flags_for(rights))));
        if (mr) {
            return mr;
        }
        dmabuf_failure = errno;
    }
    unique_mr mr = register_host(range, rights);
    if (!mr) {
        // A full BAR1 is the answer that eviction can cure, so it is the one to pass on.
        const int failure = errno;
        story = concat("dma-buf: ", ec ? ec.message() : describe_errno(dmabuf_failure),
                       "; ibv_reg_mr: ", describe_errno(failure));
        errno = dmabuf_failure == ENOMEM ? ENOMEM : failure;
    }
    return mr;
}

std::unique_ptr<memory_region> protection_domain::register_range(segment range, access rights,
                                                                 const memory_info& memory,
                                                                 int& failure) {
    unique_mr mr;
    std::string story;
    if (on_host(memory.kind)) {
        mr = register_host(range, rights);
    } else if (memory.kind == memory_kind::device && reaches(memory.ordinal)) {
        mr = register_device(memory.ordinal, range, rights, story);
    } else {
        errno = EOPNOTSUPP;
    }
    if (!mr) {
        failure = errno;
        return nullptr;
    }
    return std::make_unique<verbs_region>(shared_from_this(), std::move(mr));
}

bool protection_domain::may_reach_device(int ordinal) const noexcept {
    return options_.gpu != nullptr && static_cast<std::size_t>(ordinal) < gpus_.size() &&
           gpus_[ordinal].state != reach::unreachable;
}

bool protection_domain::reaches(int ordinal) {
    if (!may_reach_device(ordinal)) {
        return false;
    }
    gpu_path& path = gpus_.at(ordinal);
    if (path.state == reach::untried) {
        const std::scoped_lock lock(proof_mutex_);
        if (path.state == reach::untried) {
            prove(ordinal, path);
        }
    }
    return path.state == reach::proved;
}

void protection_domain::prove(int ordinal, gpu_path& path) {
    error_code ec;
    if (!path.scratch) {
        path.scratch = options_.gpu->allocate(ordinal, gpudirect_proof_size, ec);
    }
    if (path.scratch) {
        ec = prove_gpudirect(std::static_pointer_cast<protection_domain>(shared_from_this()),
                             *options_.gpu, ordinal, path.scratch.get());
    }
    if (path.scratch && !ec) {
        path.state = reach::proved;
        return;
    }
    options_.fallbacks->note(concat("device memory is staged, because ", name_,
                                    " was not proved to reach GPU ", ordinal),
                             ec.message());
    // A shortage says nothing about the hardware, so it earns a few more tries.
    const bool shortage = ec == error::cannot_pin || ec == error::out_of_resources;
    if (!shortage || ++path.attempts == 3) {
        path.state = reach::unreachable;
    }
}

}  // namespace millrace::detail
