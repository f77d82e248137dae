#include "mover/locator.hpp"

#include "mover/lane.hpp"
#include "mover/local_access.hpp"
#include "mover/mover.hpp"

namespace millrace::detail {

buffer_shape locator::shape() {
    const link_traits& link = of_.over().traits();
    buffer_shape data = of_.shape();
    data.nic_reaches = data.nic_reaches && may_expose(data.kind);
    if (on_host(data.kind) || !link.maps) {
        return data;
    }
    of_.in().note_device_memory();
    const extent first = of_.buffer().at(0, 1);
    data.exportable = link.same_process ? gpu_copies_in_place(first.kind)
                                        : export_ != nullptr || export_of(first) != nullptr;
    return data;
}

pinning locator::in_block(const extent& part, wire::place& where) {
    const shared_block* block = part.block();
    if (block == nullptr || block->descriptor() < 0 || !of_.over().share(*block)) {
        return pinning::refused;
    }
    where = {address_of(part.data) - address_of(block->data()), part.size, block->id()};
    last_ = {address_of(block->data()), block->size(), block->id()};
    return pinning::held;
}

/// The result is good until the engine is released.
const device_export* locator::export_of(const extent& part) {
    // A send that waits for its receive must not keep a registration's memory from being freed.
    if (part.declared != nullptr) {
        return of_.in().exporter().export_registered(part);
    }
    if (!export_ || !export_->contains(part.range())) {
        export_ = of_.in().exporter().export_unregistered(part);
    }
    return export_.get();
}

pinning locator::on_device(extent& part, wire::place& where) {
    if (of_.over().traits().same_process) {
        if (!gpu_copies_in_place(part.kind)) {
            return pinning::refused;
        }
        local_key_ = local_key_ != 0 ? local_key_ : local_access::open();
        where = {address_of(part.data), part.size, local_key_};
        return pinning::held;
    }
    const device_export* memory = export_of(part);
    if (memory == nullptr || !memory->contains({part.data, 1})) {
        return pinning::refused;
    }
    const std::size_t offset = address_of(part.data) - address_of(memory->range.data);
    part.size = std::min(part.size, memory->range.size - offset);
    where = {offset, part.size, memory->key};
    last_ = {address_of(memory->range.data), memory->range.size, memory->key};
    return of_.over().ipc().announce(*memory);
}

bool locator::close_local_access() noexcept {
    return local_key_ == 0 || local_access::close(local_key_, of_.in().wake());
}

bool locator::may_expose(memory_kind kind) {
    const bool may = of_.over().traits().domain->may_expose(kind);
    if (!may) {
        note_unexposed();
    }
    return may;
}

void locator::note_unexposed() {
    of_.in().fallbacks().note(
        "copied instead of read: the NIC binds no memory window on it, and there is no "
        "MILLRACE_KEY to trust peers by");
}

pinning locator::for_nic(const pin& held, window_set& windows, bool for_long, wire::place& where) {
    auto& bound = windows.windows;
    if (bound.size() == bound.capacity()) {
        bound.reserve(2 * bound.size() + 8);  // No window may go unlisted.
    }
    const read_grant made = of_.over().carrier().let_read(
        held.keys(), {pointer_to(where.address), where.size}, permission::read, for_long);
    if (made.result == read_grant::outcome::later) {
        return pinning::later;
    }
    if (made.result == read_grant::outcome::refused) {
        note_unexposed();
        return pinning::refused;
    }
    if (made.result == read_grant::outcome::revocable) {
        bound.push_back(made.window);
    }
    where.key = made.key;
    return pinning::held;
}

}  // namespace millrace::detail
