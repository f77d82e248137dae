#include "plain_copy.hpp"

#include <cstring>
#include <vector>

#include "gpu.hpp"
#include "layout.hpp"
#include "region.hpp"
#include "samples.hpp"

namespace millrace::bench {

double plain_copy_speed(const context& owner, const plan& wanted, const trial& setting) {
    const bool by_gpu = on_device(wanted.sender.memory) || on_device(wanted.receiver.memory);
    if (needs_cuda(wanted.receiver.memory)) {
        gpu::open(wanted.sender.gpu);
    }
    const auto stand_in = [by_gpu](memory_kind kind) {
        return by_gpu && !on_device(kind) ? memory_kind::pinned : kind;
    };
    // A GPU would take far longer over the calls for scattered blocks than over their bytes.
    const bool as_one = by_gpu && setting.mode == mode::scatter;
    const layout slots(as_one ? trial{mode::chunked, setting.size, setting.size} : setting,
                       direction::incoming);
    const region from(owner, stand_in(wanted.sender.memory), slots.extent());
    const region to(owner, stand_in(wanted.receiver.memory), slots.extent());

    // Enough copies in a row that the wait for the last one, and the clock, count for little.
    const std::size_t laps = 1 + (by_gpu ? 32 : 1024 * 1024 / (slots.extent() + 64));
    std::vector<double> speeds;
    const auto deadline = clock::now() + time_per_row(wanted) / 4;
    do {
        const auto start = clock::now();
        for (std::size_t lap = 0; lap < laps; ++lap) {
            for (std::size_t slot = 0; slot < slots.slots(); ++slot) {
                const std::size_t at = slots.offset(slot);
                if (by_gpu) {
                    gpu::start_copy(to.data() + at, from.data() + at, slots.length(slot));
                } else {
                    std::memcpy(to.data() + at, from.data() + at, slots.length(slot));
                }
            }
        }
        if (by_gpu) {
            gpu::finish_copies();
        }
        const seconds took = clock::now() - start;
        speeds.push_back(static_cast<double>(laps * slots.extent()) / took.count() / 1e9);
    } while (clock::now() < deadline);
    return spread_of(speeds).value_or(spread{}).median;
}

}  // namespace millrace::bench
