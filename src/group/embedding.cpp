#include "group/embedding.hpp"

#include <millrace/detail/request_state.hpp>

#include "cuda/cuda.hpp"
#include "group/group_state.hpp"
#include "group/spaces.hpp"

namespace millrace::detail {

bool supports_device_memory() noexcept {
    return cuda_device() != nullptr;
}

bool in_host_memory(core& owner, const void* address) noexcept {
    return owner.gpu == nullptr || on_host(owner.gpu->classify(address).kind);
}

seat take_seat(const group& sibling) {
    return {sibling.world_rank(sibling.rank), new_spaces(*sibling.owner())};
}

std::shared_ptr<group> form_group(const group& sibling, std::span<const seat> seats, int rank) {
    error_code ec;
    std::shared_ptr<job> in = job::of(sibling.owner(), ec);
    std::vector<peer_entry> members;
    members.reserve(seats.size());
    for (const seat each : seats) {
        ec = ec ? ec : check_rank(each.world_rank, static_cast<int>(in->world.size()));
        members.push_back({each.world_rank, each.space});
    }
    if (ec) {
        throw_error(ec);
    }
    return make_group(std::move(in), std::move(members), rank);
}

}  // namespace millrace::detail
