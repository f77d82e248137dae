#include "page_changes.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <future>
#include <iostream>
#include <map>

#include "mapped_memory.hpp"
#include "memory/unmap_monitor.hpp"
#include "support/catch.hpp"

namespace millrace::test {
namespace {

using namespace detail;

// Newer than some C libraries.
constexpr int madv_dontneed_locked = 24;
constexpr int madv_collapse = 25;
constexpr int madv_guard_install = 102;
constexpr int madv_guard_remove = 103;

constexpr const char* ucx_hooks = "ucm_set_event_handler";

/// The calls that allocators make, through libc or around it and any hooks in it.
struct kernel {
    bool raw = false;

    void map(segment at, int how = MAP_FIXED_NOREPLACE) const {
        const int flags = private_anonymous | how;
        must(at.data ==
                 (raw ? pointer_to(syscall(SYS_mmap, at.data, at.size, read_write, flags, -1, 0L))
                      : mmap(at.data, at.size, read_write, flags, -1, 0)),
             "mmap");
    }

    void unmap(segment at) const {
        must((raw ? syscall(SYS_munmap, at.data, at.size) : munmap(at.data, at.size)) == 0,
             "munmap");
    }

    void remap(segment from, segment to, int flags) const {
        // The hook of UCX 1.13 loses the new address, so that the call fails.
        const bool direct = raw || (flags != 0 && dlsym(RTLD_DEFAULT, ucx_hooks) != nullptr);
        must(to.data == (direct ? pointer_to(syscall(SYS_mremap, from.data, from.size, to.size,
                                                     flags, to.data))
                                : mremap(from.data, from.size, to.size, flags, to.data)),
             "mremap");
    }

    [[nodiscard]] bool advise(segment at, int advice) const {
        return (raw ? syscall(SYS_madvise, at.data, at.size, advice)
                    : madvise(at.data, at.size, advice)) == 0;
    }

    void set_break(std::byte* end) const {
        must(raw ? pointer_to(syscall(SYS_brk, end)) == end : brk(end) == 0, "brk");
    }
};

/// Uses of buffers in one scenario.
struct trial {
    void use(segment buffer) {
        const transfer_probe::outcome done = probe.transfer(buffer);
        result.wrong += done.right ? 0 : 1;
        if (std::exchange(first, false)) {
            result.first_tier = done.tier;
        }
    }

    transfer_probe& probe;
    change_result result{};
    bool first = true;
};

/// What a way of changing pages works with.
struct target {
    kernel os;
    segment pages;
    int file;      ///< Behind the buffer, if anything is.
    off_t offset;  ///< Of `pages`.
    trial& uses;
};

template <class Action>
void in_child(const Action& action) {
    const pid_t child = fork();
    if (child == 0) {
        _exit(action() ? 0 : 1);
    }
    int status = 0;
    must(waitpid(child, &status, 0) == child && status == 0, "the child");
}

/// A System V segment that goes when it is detached.
void attach_segment(segment at, int flags) {
    const int id = shmget(IPC_PRIVATE, at.size, 0600);
    const void* attached = shmat(id, at.data, flags);
    shmctl(id, IPC_RMID, nullptr);
    must(attached == at.data, "shmat");
}

enum class effect : std::uint8_t { reported, pages_stay, unreported };

struct way {
    const char* name;
    int mapping;  ///< With a file unless anonymous.
    effect what;
    void (*change)(const target&);
};

constexpr int moving = MREMAP_MAYMOVE | MREMAP_FIXED;

const std::array ways{
    way{"munmap, then mmap", private_anonymous, effect::reported,
        [](const target& t) {
            t.os.unmap(t.pages);
            t.os.map(t.pages);
        }},
    way{"mmap with MAP_FIXED", private_anonymous, effect::reported,
        [](const target& t) { t.os.map(t.pages, MAP_FIXED); }},
    way{"mremap away, then mmap", private_anonymous, effect::reported,
        [](const target& t) {
            const mapped_memory elsewhere(t.pages.size);
            t.os.remap(t.pages, elsewhere.all(), moving);
            t.os.map(t.pages);
        }},
    way{"mremap of other pages onto it", private_anonymous, effect::reported,
        [](const target& t) {
            const mapped_memory elsewhere(t.pages.size);
            t.os.remap(elsewhere.all(), t.pages, moving);
        }},
    way{"mremap with MREMAP_DONTUNMAP", private_anonymous, effect::reported,
        [](const target& t) {
            const mapped_memory elsewhere(t.pages.size);
            t.os.remap(t.pages, elsewhere.all(), moving | MREMAP_DONTUNMAP);
        }},
    way{"mremap smaller, then larger", private_anonymous, effect::reported,
        [](const target& t) {
            const segment shrunk{t.pages.data, page_size()};
            t.os.remap(t.pages, shrunk, 0);
            t.os.remap(shrunk, t.pages, 0);
        }},
    way{"MADV_DONTNEED", private_anonymous, effect::reported,
        [](const target& t) { must(t.os.advise(t.pages, MADV_DONTNEED), "madvise"); }},
    way{"MADV_DONTNEED_LOCKED", private_anonymous, effect::reported,
        [](const target& t) {
            t.uses.result.supported = t.os.advise(t.pages, madv_dontneed_locked);
        }},
    way{"MADV_FREE, then reclaim", private_anonymous, effect::pages_stay,
        [](const target& t) {
            must(t.os.advise(t.pages, MADV_FREE) && t.os.advise(t.pages, MADV_PAGEOUT), "madvise");
        }},
    way{"MADV_PAGEOUT and MADV_COLLAPSE", private_anonymous, effect::pages_stay,
        [](const target& t) {
            must(t.os.advise(t.pages, MADV_PAGEOUT), "madvise");
            static_cast<void>(t.os.advise(t.pages, madv_collapse));
        }},
    way{"mprotect to nothing and back", private_anonymous, effect::pages_stay,
        [](const target& t) {
            must(mprotect(t.pages.data, t.pages.size, PROT_NONE) == 0 &&
                     mprotect(t.pages.data, t.pages.size, read_write) == 0,
                 "mprotect");
        }},
    way{"a write while a forked child shares the pages", private_anonymous, effect::pages_stay,
        [](const target& t) {
            const pid_t child = fork();
            if (child == 0) {
                alarm(120);
                pause();
            }
            must(child > 0, "fork");
            t.uses.use({t.pages.data - t.offset, probe_size});
            kill(child, SIGKILL);
            waitpid(child, nullptr, 0);
        }},
    way{"shmat with SHM_REMAP", private_anonymous, effect::unreported,
        [](const target& t) { attach_segment(t.pages, SHM_REMAP); }},
    way{"guard pages, then invalidate", private_anonymous, effect::unreported,
        [](const target& t) {
            t.uses.result.supported =
                t.os.advise(t.pages, madv_guard_install) && t.os.advise(t.pages, madv_guard_remove);
            t.uses.probe.invalidate(t.pages);
        }},
    way{"a hole punched in a shared file", MAP_SHARED, effect::unreported,
        [](const target& t) {
            must(fallocate(t.file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, t.offset,
                           static_cast<off_t>(t.pages.size)) == 0,
                 "fallocate");
        }},
    way{"truncating a shared file", MAP_SHARED, effect::unreported,
        [](const target& t) {
            must(ftruncate(t.file, t.offset) == 0 && ftruncate(t.file, 2 * probe_size) == 0,
                 "ftruncate");
        }},
    way{"truncating a privately mapped file", MAP_PRIVATE, effect::unreported,
        [](const target& t) {
            must(ftruncate(t.file, t.offset) == 0 && ftruncate(t.file, 2 * probe_size) == 0,
                 "ftruncate");
        }},
    way{"remap_file_pages", MAP_SHARED, effect::unreported,
        [](const target& t) {
            must(remap_file_pages(t.pages.data, t.pages.size, 0, probe_size / page_size(), 0) == 0,
                 "remap_file_pages");
        }},
    way{"a child's MADV_REMOVE", MAP_SHARED | MAP_ANONYMOUS, effect::unreported,
        [](const target& t) { in_child([&] { return t.os.advise(t.pages, MADV_REMOVE); }); }},
};

change_result try_way(const way& how, kernel os, bool whole, transfer_probe& probe) {
    unique_fd file;
    if ((how.mapping & MAP_ANONYMOUS) == 0) {
        file.reset(memfd_create("page-changes", MFD_CLOEXEC));
        must(ftruncate(file.get(), 2 * probe_size) == 0, "ftruncate");
    }
    const mapped_memory memory(probe_size, how.mapping, file.get());
    const segment pages = whole ? memory.all() : memory.pages(1, 2);
    trial uses{probe};
    uses.use(memory.all());
    how.change({os, pages, file.get(), pages.data - memory.data(), uses});
    uses.use(memory.all());
    uses.result.needs_event = how.what == effect::reported;
    return uses.result;
}

change_result move_break(kernel os, bool whole, transfer_probe& probe) {
    for (int attempt = 0; attempt < 10; ++attempt) {
        const std::uintptr_t old_end = address_of(sbrk(0));
        std::byte* data = pointer_to(round_up(old_end, page_size()));
        std::byte* end = data + probe_size;
        must(brk(end) == 0, "brk");
        trial uses{probe};
        uses.use({data, probe_size});
        // The allocator may have grown the heap above the buffer meanwhile.
        if (sbrk(0) == end) {
            os.set_break(whole ? data : end - page_size());
            os.set_break(end);
            uses.use({data, probe_size});
            uses.result.needs_event = true;
            return uses.result;
        }
    }
    throw std::runtime_error("the heap grows during every transfer");
}

/// Has whichever allocator is in use give its free memory back to the kernel.
void trim_heap() {
    using mallctl = int(const char*, void*, std::size_t*, void*, std::size_t);
    if (void* jemalloc = dlsym(RTLD_DEFAULT, "mallctl")) {
        reinterpret_cast<mallctl*>(jemalloc)("arena.4096.purge", nullptr, nullptr, nullptr, 0);
    } else if (void* tcmalloc = dlsym(RTLD_DEFAULT, "MallocExtension_ReleaseFreeMemory")) {
        reinterpret_cast<void (*)()>(tcmalloc)();
    } else {
        malloc_trim(0);
    }
}

// NOLINTBEGIN(*-no-malloc): the allocator is the subject.
change_result reallocate(bool by_realloc, transfer_probe& probe) {
    constexpr std::size_t size = 2 * probe_size;
    trial uses{probe};
    std::uintptr_t previous = 0;
    for (int round = 0; round < 4; ++round) {
        std::unique_ptr<void, void (*)(void*)> block(std::malloc(size), std::free);
        const std::uintptr_t address = address_of(block.get());
        uses.use({pointer_to(address), size});
        uses.result.needs_event |= !by_realloc && std::exchange(previous, address) == address;
        if (by_realloc) {
            block.reset(std::realloc(block.release(), 16 * size));
            uses.use({static_cast<std::byte*>(block.get()), size});
        }
        block.reset();
        trim_heap();
    }
    return uses.result;
}
// NOLINTEND(*-no-malloc)

/// The C library discards most of a stack when its thread ends, and gives it to the next thread.
change_result reuse_stack(transfer_probe& probe) {
    trial uses{probe};
    for (int round = 0; round < 2; ++round) {
        std::async(std::launch::async, [&] {
            std::array<std::byte, probe_size> buffer{};
            uses.use({buffer.data(), buffer.size()});
        }).get();
    }
    return uses.result;
}

change_result reattach_segment(transfer_probe& probe) {
    const mapped_memory memory(probe_size);
    attach_segment(memory.all(), SHM_REMAP);
    trial uses{probe};
    uses.use(memory.all());
    must(shmdt(memory.data()) == 0, "shmdt");
    attach_segment(memory.all(), 0);
    uses.use(memory.all());
    return uses.result;
}

change_result discard_under_another_userfaultfd(transfer_probe& probe) {
    const mapped_memory memory(probe_size);
    userfault other;
    must(other.open().empty() && other.watch(interval::of(memory.all())) == 0, "userfaultfd");
    trial uses{probe};
    uses.use(memory.all());
    std::thread discarder(discard, memory.all());
    std::array<interval, userfault::batch_size> changed{};
    const bool told = eventually([&] { return other.read(changed) == 1; });
    discarder.join();
    must(told, "the other userfaultfd's event");
    uses.use(memory.all());
    other.close();
    return uses.result;
}

/// Keeps every buffer that it has seen registered.
class vouching_probe final : public transfer_probe {
public:
    explicit vouching_probe(transfer_probe& real) : real_(real) {}

    outcome transfer(segment buffer) override {
        if (std::shared_ptr<const void>& held = held_[buffer.data]; !held) {
            held = vouch_for(buffer);
        }
        return real_.transfer(buffer);
    }
    void invalidate(segment range) override { real_.invalidate(range); }
    std::shared_ptr<const void> vouch_for(segment range) override { return real_.vouch_for(range); }

private:
    transfer_probe& real_;
    std::map<std::byte*, std::shared_ptr<const void>> held_;
};

/// Unmaps that UCX's hooks have seen.
std::atomic<std::size_t> hooked_unmaps{0};

/// Makes sure of what `TEST_ALLOCATOR` names, and returns whether that is UCX.
bool prepare_allocator() {
    const char* variable = std::getenv("TEST_ALLOCATOR");
    const std::string name = variable != nullptr ? variable : "glibc";
    const std::map<std::string, const char*> marks{{"glibc", "malloc"},
                                                   {"jemalloc", "mallctl"},
                                                   {"tcmalloc", "tc_malloc"},
                                                   {"ucx", ucx_hooks}};
    void* mark = dlsym(RTLD_DEFAULT, marks.at(name));
    if (mark == nullptr) {
        skip_program(name + " is not installed");
    }
    if (name != "ucx") {
        return false;
    }
    using handler = void(int, void*, void*);
    constexpr int vm_unmapped = 1 << 17;
    static const int status = reinterpret_cast<int (*)(int, int, handler*, void*)>(mark)(
        vm_unmapped, 0, [](int, void*, void*) { ++hooked_unmaps; }, nullptr);
    REQUIRE(static_cast<std::int8_t>(status) == 0);
    return true;
}

}  // namespace

change_result race_for_address(transfer_probe& probe, int rounds) {
    const mapped_memory memory(probe_size);
    trial uses{probe};
    uses.use(memory.all());
    for (int round = 0; round < rounds; ++round) {
        const std::jthread unmapper([&] { kernel{true}.unmap(memory.all()); });
        must(eventually([&] {
                 return pointer_to(syscall(SYS_mmap, memory.data(), probe_size, read_write,
                                           private_anonymous | MAP_FIXED_NOREPLACE, -1, 0L)) ==
                        memory.data();
             }),
             "mmap");
        uses.use(memory.all());
    }
    uses.result.needs_event = true;
    return uses.result;
}

std::vector<page_change> page_changes(variants wanted) {
    std::vector<page_change> all;
    for (const bool whole : {true, false}) {
        for (const kernel os : {kernel{false}, kernel{true}}) {
            if (wanted == variants::hardest && (whole || !os.raw)) {
                continue;
            }
            const std::string variant =
                std::string(os.raw ? ", raw" : "") + (whole ? "" : ", in part");
            for (const way& how : ways) {
                all.push_back(
                    {how.name + variant,
                     how.mapping == private_anonymous ? tier::cached : tier::per_operation,
                     [=](auto& probe) { return try_way(how, os, whole, probe); }});
            }
            all.push_back({"brk down, then up" + variant, tier::cached,
                           [=](auto& probe) { return move_break(os, whole, probe); }});
        }
    }
    all.push_back({"free, trim, then malloc", tier::cached,
                   [](auto& probe) { return reallocate(false, probe); }});
    all.push_back({"realloc", tier::cached, [](auto& probe) { return reallocate(true, probe); }});
    all.push_back({"a thread's stack goes to the next thread", tier::cached, reuse_stack});
    all.push_back({"another thread maps the address first", tier::cached,
                   [](auto& probe) { return race_for_address(probe, 10); }});
    all.push_back({"shmdt, then shmat", tier::per_operation, reattach_segment});
    all.push_back({"a discard that another userfaultfd hears of", tier::per_operation,
                   discard_under_another_userfaultfd});
    return all;
}

void check_every_change(transfer_probe& probe, variants wanted) {
    const bool hooked = prepare_allocator();
    for (const page_change& change : page_changes(wanted)) {
        INFO(change.name);
        const change_result result = change.run(probe);
        CHECK(result.wrong == 0);
        CHECK(to_string(result.first_tier) == to_string(change.expected_tier));
        if (!result.supported) {
            std::cout << "skipped, since this kernel lacks it: " << change.name << '\n';
        }
    }
    CHECK((hooked_unmaps > 0) == hooked);
}

void check_control_goes_stale(transfer_probe& probe, variants wanted) {
    prepare_allocator();
    std::size_t stale = 0;
    for (const page_change& change : page_changes(wanted)) {
        INFO(change.name);
        vouching_probe careless(probe);
        const change_result result = change.run(careless);
        if (result.needs_event && result.supported) {
            CHECK(result.wrong > 0);
            ++stale;
        }
        probe.invalidate(all_addresses.bytes());
    }
    CHECK(stale >= 9);
}

}  // namespace millrace::test
