// What the registration cache itself costs: the real monitor, and a registrar that only counts.

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <numeric>
#include <random>
#include <stdexcept>
#include <vector>

#include "memory/address_space.hpp"
#include "memory/pin_budget.hpp"
#include "memory/registration_cache.hpp"

namespace {

using namespace millrace;
using namespace millrace::detail;
using steady = std::chrono::steady_clock;

constexpr auto source = detail::access::source;

struct counting_registrar final : registrar {
    std::unique_ptr<memory_region> register_range(segment /*range*/, detail::access /*rights*/,
                                                  const memory_info& /*memory*/,
                                                  int& /*failure*/) override {
        ++registrations;
        return std::make_unique<memory_region>();
    }

    [[nodiscard]] bool may_reach_device(int /*ordinal*/) const noexcept override { return false; }

    std::size_t registrations = 0;
};

struct idle_waker final : waker {
    void wake() noexcept override {}
};

void expect(bool holds, const char* otherwise) {
    if (!holds) {
        throw std::runtime_error(otherwise);
    }
}

/// Buffers of a page each, never touched, with a page between them.
class arena {
public:
    explicit arena(std::size_t buffers)
        : size_(2 * buffers * page_size()),
          data_(mmap(nullptr, size_, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {
        expect(data_ != MAP_FAILED, "cannot map the buffers");
    }
    arena(const arena&) = delete;
    arena& operator=(const arena&) = delete;
    ~arena() { munmap(data_, size_); }

    segment operator[](std::size_t index) const {
        return {static_cast<std::byte*>(data_) + (2 * index * page_size()), page_size()};
    }

private:
    std::size_t size_;
    void* data_;
};

struct rig {
    explicit rig(std::size_t entries)
        : buffers(entries), cache(room_for(entries), nullptr, fallbacks, nobody) {
        cache.add_domain(nic);
    }

    static settings room_for(std::size_t entries) {
        settings limits;
        limits.cache_entries = entries;
        return limits;
    }

    void miss(std::size_t index) {
        const std::size_t before = nic->registrations;
        if (cache.acquire(*nic, buffers[index], source, {}).tier() != tier::cached) {
            throw std::runtime_error(fallbacks.list().at(0).reason);
        }
        expect(nic->registrations == before + 1, "a lookup that should have missed did not");
    }

    arena buffers;
    std::shared_ptr<counting_registrar> nic = std::make_shared<counting_registrar>();
    fallback_log fallbacks;
    idle_waker nobody;
    registration_cache cache;
};

/// The median over batches of the nanoseconds that `step(i)` takes, for `i` up to `steps`.
template <class Step>
double time_each(std::size_t steps, const Step& step) {
    constexpr std::size_t batch = 1000;
    std::vector<double> times;
    for (std::size_t first = 0; first + batch <= steps; first += batch) {
        const auto start = steady::now();
        for (std::size_t i = first; i < first + batch; ++i) {
            step(i);
        }
        times.push_back(std::chrono::duration<double, std::nano>(steady::now() - start).count());
    }
    std::ranges::sort(times);
    return times.at(times.size() / 2) / batch;
}

/// Finding and letting go of a buffer drawn at random from `hot` of the entries.
double time_hits(rig& filled, std::size_t entries, std::size_t hot) {
    std::mt19937 random(1);
    std::vector<std::size_t> indices(entries);
    std::iota(indices.begin(), indices.end(), 0);
    std::ranges::shuffle(indices, random);
    std::vector<segment> order(300'000);
    std::ranges::generate(order, [&] { return filled.buffers[indices[random() % hot]]; });
    return time_each(order.size(), [&](std::size_t i) {
        expect(static_cast<bool>(filled.cache.find(*filled.nic, order[i], source, {})),
               "a lookup that should have hit did not");
    });
}

void print(const char* what, std::size_t entries, const char* pattern, double nanoseconds) {
    std::printf("%-26s %8zu  %-8s %9.0f\n", what, entries, pattern, nanoseconds);
}

void print_hits(const char* what, rig& filled, std::size_t entries) {
    print(what, entries, "64 hot", time_hits(filled, entries, 64));
    print(what, entries, "random", time_hits(filled, entries, entries));
}

/// Declared ranges need no validation, so a hit on one is the lookup alone.
void measure_lookups(std::size_t entries) {
    rig declared(entries);
    for (std::size_t i = 0; i < entries; ++i) {
        error_code ec;
        declared.cache.declare(declared.buffers[i], nullptr, false, ec);
        declared.cache.acquire(*declared.nic, declared.buffers[i], source, {});
    }
    print_hits("lookup", declared, entries);
}

void measure_watched(std::size_t entries) {
    constexpr std::size_t discards = 10'000;
    rig watched(entries);
    const auto discard = [&](std::size_t i) {
        madvise(watched.buffers[i].data, page_size(), MADV_DONTNEED);
    };
    const double unwatched = time_each(discards, discard);
    const double miss = time_each(entries, [&](std::size_t i) { watched.miss(i); });
    print_hits("validated hit", watched, entries);
    print("miss", entries, "rising", miss);
    print("invalidation", entries, "rising", time_each(discards, [&](std::size_t i) {
              discard(i);
              watched.cache.collect();
          }));
    print("  the same, unwatched", entries, "rising", unwatched);
    statistics counts;
    watched.cache.report(counts);
    expect(counts.invalidations == discards, "a discard went unnoticed");
}

}  // namespace

int main(int argc, char** /*argv*/) {
    std::puts(
        "Median cost of the registration cache, without a NIC's own cost of registering.\n"
        "A lookup and a hit include letting go. An invalidation is a madvise(MADV_DONTNEED),\n"
        "the monitor's part in it, and dropping the entry. This program takes no arguments.\n");
    if (argc > 1) {
        return 2;
    }
    try {
        std::printf("%-26s %8s  %-8s %9s\n", "operation", "entries", "access", "ns");
        for (const std::size_t entries : {10'000, 100'000}) {
            expect(entries * page_size() <= host_pin_budget(),
                   "RLIMIT_MEMLOCK leaves the cache too little room; raise it with ulimit -l");
            measure_lookups(entries);
            measure_watched(entries);
        }
    } catch (const std::exception& failure) {
        std::fprintf(stderr, "millrace-cache-bench: %s\n", failure.what());
        return 1;
    }
}
