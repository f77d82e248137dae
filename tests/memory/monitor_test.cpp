// The monitor's races, and what it does to the process around it.

#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "cache_rig.hpp"

namespace millrace::test {
namespace {

using detail::address_space;
using detail::unmap_monitor;

#if defined(__SANITIZE_THREAD__)
constexpr bool under_thread_sanitizer = true;
#elif defined(__has_feature)
constexpr bool under_thread_sanitizer = __has_feature(thread_sanitizer);
#else
constexpr bool under_thread_sanitizer = false;
#endif

unmap_monitor& the_monitor() {
    skip_without_monitor();
    std::string why_not;
    return *unmap_monitor::get(why_not);
}

/// Stops the monitor's thread between two reads, so that the next event stays unread. Until
/// `resume`, the test must free no watched memory, which the heap may be.
class monitor_stall final : detail::change_listener {
public:
    monitor_stall() {
        must(the_monitor().watch(interval::of(bait_.all()), [](interval) {}).empty(), "watch");
        the_monitor().subscribe(*this);
    }
    monitor_stall(const monitor_stall&) = delete;
    monitor_stall& operator=(const monitor_stall&) = delete;

    ~monitor_stall() override {
        resume();
        the_monitor().unsubscribe(*this);
    }

    void begin() {
        wanted_at_ = the_monitor().position() + 1;
        discard(bait_.all());
        must(eventually([&] { return stalled_.load(); }), "stalling the monitor");
    }

    void resume() { wanted_at_ = UINT64_MAX; }

private:
    void on_changes() noexcept override {
        while (monitor_.position() >= wanted_at_) {
            stalled_ = true;
            std::this_thread::yield();
        }
    }

    const unmap_monitor& monitor_ = the_monitor();
    const mapped_memory bait_{page_size()};
    std::atomic<std::uint64_t> wanted_at_{UINT64_MAX};
    std::atomic<bool> stalled_{false};
};

/// The status files of this process's monitor threads.
std::vector<std::string> monitor_threads() {
    std::vector<std::string> found;
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
        std::string status;
        std::getline(std::ifstream(task.path() / "status"), status, '\0');
        if (status.starts_with("Name:\tmillrace-unmap")) {
            found.push_back(status);
        }
    }
    return found;
}

TEST_CASE("there is no hit while another thread's unmap is still unreported", "[watch]") {
    skip_without_monitor();
    cache_rig rig;
    const mapped_memory memory(mib);
    REQUIRE(rig.use(memory.all()).tier() == tier::cached);
    monitor_stall stall;
    std::atomic<bool> go{false};
    std::jthread unmapper([&] {
        eventually([&] { return go.load(); });
        syscall(SYS_munmap, memory.data(), mib);
    });
    stall.begin();
    const bool hit_before = static_cast<bool>(rig.find(memory.all()));
    go = true;
    const bool mapped_again = eventually([&] {
        return syscall(SYS_mmap, memory.data(), mib, read_write,
                       private_anonymous | MAP_FIXED_NOREPLACE, -1, 0L) != -1;
    });
    const bool hit_meanwhile = static_cast<bool>(rig.find(memory.all()));
    const tier meanwhile = rig.use(memory.all()).tier();
    stall.resume();
    unmapper.join();

    REQUIRE(mapped_again);
    CHECK(hit_before);
    CHECK(!hit_meanwhile);
    CHECK(meanwhile == tier::per_operation);
    CHECK(rig.noted("other threads were unmapping") == 1);
    CHECK(rig.use(memory.all()).keys().local == 3);
    CHECK(rig.find(memory.all()));
}

TEST_CASE("a change while a range is being pinned falls on the new entry", "[watch]") {
    skip_without_monitor();
    cache_rig rig;
    const mapped_memory memory(mib);
    rig.nic->refuse = [&](const auto&) {
        discard(memory.pages(7));
        static_cast<void>(rig.counts());  // Reads the ring, as another thread's lookup would.
        return 0;
    };
    CHECK(rig.use(memory.all()));
    CHECK(!rig.find(memory.all()));
}

TEST_CASE("more changes than the ring holds drop every watched entry", "[watch]") {
    skip_without_monitor();
    cache_rig rig;
    const mapped_memory memory(mib);
    REQUIRE(rig.use(memory.pages(0)));
    REQUIRE(rig.use(memory.pages(1)));
    discard(memory.pages(0));
    for (std::size_t i = 0; i < unmap_monitor::history; ++i) {
        discard(memory.pages(9));
    }
    CHECK(!rig.find(memory.pages(0)));
    CHECK(!rig.find(memory.pages(1)));
    CHECK(rig.use(memory.pages(0)).tier() == tier::cached);
    CHECK(rig.find(memory.pages(0)));
}

TEST_CASE("an idle process is woken to release the pins of freed memory", "[watch]") {
    skip_without_monitor();
    cache_rig rig;
    {
        const mapped_memory memory(mib);
        REQUIRE(rig.use(memory.all()));
    }
    REQUIRE(eventually([&] { return rig.waker.wakes > 0; }));
    REQUIRE(eventually([&] {
        if (rig.cache.needs_collecting()) {
            rig.cache.collect();
        }
        return rig.nic->live().empty();
    }));
    CHECK(rig.counts().pinned_bytes == 0);
    CHECK(rig.counts().invalidations == 1);
}

TEST_CASE("dropping one entry, or a whole context, leaves its neighbour watched", "[watch]") {
    skip_without_monitor();
    cache_rig rig;
    const mapped_memory memory(mib);
    REQUIRE(rig.use(memory.pages(0, 2)));
    REQUIRE(rig.use(memory.pages(1, 2)));
    REQUIRE(cache_rig().use(memory.all()));
    discard(memory.pages(0));
    rig.cache.collect();
    CHECK(rig.use(memory.pages(1, 2)).keys().local == 2);
    discard(memory.pages(1));
    CHECK(!rig.find(memory.pages(1, 2)));
}

TEST_CASE("watched memory may be freed inside register and deregister", "[watch]") {
    skip_without_monitor();
    const mapped_memory memory(mib);
    cache_rig rig(limited_to(mib, 2));
    rig.nic->on_deregister = [&] { discard(memory.pages(100)); };
    rig.nic->refuse = [&](const auto&) {
        discard(memory.pages(100));
        return 0;
    };
    for (std::size_t i = 0; i < 10; ++i) {
        REQUIRE(rig.use(memory.pages(i)).tier() == tier::cached);
    }
    CHECK(rig.counts().evictions == 8);
}

TEST_CASE("a mapping of which a part is cached can still be grown by mremap", "[watch]") {
    skip_without_monitor();
    cache_rig rig;
    const mapped_memory memory(mib);
    const mapped_memory larger(4 * mib);
    std::memset(memory.data(), 7, mib);
    REQUIRE(rig.use(memory.pages(10, 10)).tier() == tier::cached);
    REQUIRE(mremap(memory.data(), mib, 4 * mib, MREMAP_MAYMOVE | MREMAP_FIXED, larger.data()) ==
            larger.data());
    CHECK(larger.data()[mib - 1] == std::byte{7});
    CHECK(!rig.find(memory.pages(10, 10)));
    CHECK(rig.use(larger.pages(10, 10)).tier() == tier::cached);
    discard(larger.pages(10));
    CHECK(!rig.find(larger.pages(10, 10)));
}

TEST_CASE("system calls and page faults work as before in watched memory", "[watch]") {
    skip_without_monitor();
    cache_rig rig;
    const mapped_memory memory(mib);
    REQUIRE(rig.use(memory.all()).tier() == tier::cached);
    discard(memory.all());
    CHECK(getcwd(reinterpret_cast<char*>(memory.data()), page_size()) != nullptr);
    CHECK(std::exchange(*memory.pages(5).data, std::byte{1}) == std::byte{0});
}

TEST_CASE("a forked child hits nothing, and neither holds up nor disturbs its parent", "[watch]") {
    skip_without_monitor();
    cache_rig rig;
    const mapped_memory memory(mib);
    REQUIRE(rig.use(memory.all()).tier() == tier::cached);
    const pid_t child = fork();
    if (child == 0) {
        bool right = !rig.find(memory.all()) && !detail::release_idle_pins(gib);
        discard(memory.all());
        if constexpr (!under_thread_sanitizer) {  // Which allows a forked child no threads.
            cache_rig own;
            right = right && own.use(memory.all()).tier() == tier::cached;
            discard(memory.all());
            right = right && !own.find(memory.all());
        }
        static_cast<void>(raise(SIGSTOP));
        _exit(right ? 0 : 1);
    }
    int status = 0;
    REQUIRE(waitpid(child, &status, WUNTRACED) == child);
    CHECK(rig.use(memory.all()).keys().local == 1);
    discard(memory.all());
    CHECK(!rig.find(memory.all()));
    kill(child, SIGCONT);
    REQUIRE(waitpid(child, &status, 0) == child);
    CHECK(status == 0);
}

TEST_CASE("the query and the text of /proc/self/maps describe memory alike", "[plain]") {
    const address_space space(
        GENERATE(address_space::method::fastest, address_space::method::text));
    const detail::unique_fd file(memfd_create("a name with spaces", MFD_CLOEXEC));
    const mapped_memory plain(mib);
    const mapped_memory shared(mib, MAP_SHARED | MAP_ANONYMOUS);
    const mapped_memory of_file(mib, MAP_PRIVATE, file.get());
    const auto around = [&](segment range) { return space.around(interval::of(range)); };
    const auto found = [&](segment range) { return around(range).value_or(detail::mapping_run{}); };

    CHECK(found(plain.pages(3)).private_anonymous);
    CHECK(found(plain.pages(3)).span.bytes().data == plain.data());
    for (const mapped_memory* other : {&shared, &of_file}) {
        CHECK(found(other->pages(3)).span.size() == mib);
        CHECK(!found(other->pages(3)).private_anonymous);
    }
    must(mprotect(plain.pages(4).data, page_size(), PROT_READ) == 0, "mprotect");
    CHECK(found(plain.pages(3)).span.size() == 4 * page_size());
    CHECK(found(plain.pages(3, 3)).span.size() == mib);
    munmap(plain.pages(4).data, page_size());
    CHECK(!around(plain.pages(3, 3)));
    CHECK(!around(plain.pages(4)));
}

TEST_CASE("scattered buffers in one mapping add no mappings", "[watch]") {
    skip_without_monitor();
    cache_rig rig;
    const mapped_memory memory(400 * page_size());
    for (std::size_t i = 0; i < 200; ++i) {
        REQUIRE(rig.use(memory.pages(2 * i)).tier() == tier::cached);
    }
    const auto run = address_space().around(interval::of(memory.pages(0)));
    CHECK(run.value_or(detail::mapping_run{}).span.size() == memory.all().size);
}

// Each test from here on needs a process of its own.

TEST_CASE("one monitor starts with the first domain, and takes no signals", "[start]") {
    detail::settings off;
    off.cache = false;
    const cache_rig without_cache(off);
    detail::fallback_log fallbacks;
    counting_waker waker;
    const detail::registration_cache without_domain({}, nullptr, fallbacks, waker);
    CHECK(monitor_threads().empty());

    const std::array<cache_rig, 2> two{cache_rig(), cache_rig()};
    const std::vector<std::string> threads = monitor_threads();
    skip_without_monitor();
    REQUIRE(threads.size() == 1);
    const auto blocked =
        std::stoull(threads[0].substr(threads[0].find("SigBlk:") + 7), nullptr, 16);
    for (const int signal : {SIGINT, SIGTERM, SIGPROF, SIGALRM, SIGCHLD, SIGUSR1}) {
        CHECK((blocked >> (signal - 1) & 1) == 1);
    }
}

TEST_CASE("where userfaultfd is denied, everything works uncached and says why", "[denied]") {
    std::array<sock_filter, 4> rules{{
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    }};
    const sock_fprog filter{rules.size(), rules.data()};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0) {
        skip_program("seccomp is not available");
    }
    cache_rig rig;
    const mapped_memory memory(mib);
    CHECK(rig.use(memory.all()).tier() == tier::per_operation);
    CHECK(rig.use(memory.all()).keys().local == 2);
    CHECK(rig.noted("userfaultfd is refused (Operation not permitted)") == 2);
    rig.declare(memory.all(), true);
    CHECK(rig.find(memory.all()).tier() == tier::registered);
    CHECK(monitor_threads().empty());
}

TEST_CASE("a mapping that replaced another without an event does not revive its entries",
          "[watch]") {
    skip_without_monitor();
    cache_rig rig;
    const mapped_memory memory(mib);
    REQUIRE(rig.use(memory.pages(0, 8)).tier() == tier::cached);
    const int id = shmget(IPC_PRIVATE, mib, 0600);
    must(shmat(id, memory.data(), SHM_REMAP) == memory.data(), "shmat");
    shmctl(id, IPC_RMID, nullptr);
    must(shmdt(memory.data()) == 0, "shmdt");
    must(mmap(memory.data(), mib, read_write, private_anonymous | MAP_FIXED_NOREPLACE, -1, 0) ==
             memory.data(),
         "mmap");
    // This has the new mapping watched, after which the fence cannot tell it from the old.
    REQUIRE(rig.use(memory.pages(100, 8)).tier() == tier::cached);
    CHECK(!rig.find(memory.pages(0, 8)));
}

TEST_CASE("a buffer across several mappings is a hit", "[watch]") {
    skip_without_monitor();
    cache_rig rig;
    const mapped_memory memory(mib);
    REQUIRE(rig.use(memory.all()).tier() == tier::cached);
    must(mprotect(memory.pages(37).data, 3 * page_size(), PROT_READ) == 0, "mprotect");
    CHECK(rig.find(memory.all()));
}

TEST_CASE("watching stops before it uses up the application's mappings", "[mappings]") {
    skip_without_monitor();
    const detail::mapping_census before = address_space::census();
    if (before.limit > 300'000) {
        skip_program("vm.max_map_count is too high to approach in a test");
    }
    // A heap that grows by a page after each watch: the new page cannot merge with the last.
    const std::size_t steps = before.limit / 8;
    const mapped_memory heap(steps * page_size());
    must(mprotect(heap.data(), heap.all().size, PROT_NONE) == 0, "mprotect");
    cache_rig rig(limited_to(mib, 16));
    for (std::size_t i = 0; i < steps; ++i) {
        const segment page = heap.pages(i);
        must(mprotect(page.data, page.size, read_write) == 0, "mprotect");
        *page.data = {};
        rig.use(page);
    }
    CHECK(rig.counts().cached_uses > 1000);
    CHECK(rig.noted("vm.max_map_count") > 0);
    CHECK(address_space::census().mappings < before.mappings + (before.limit / 16) + 1024);
}

TEST_CASE("memory that an unloaded plug-in watched can still be unmapped", "[dlclose]") {
    void* plugin = dlopen(MILLRACE_CACHE_PLUGIN, RTLD_LAZY | RTLD_LOCAL);
    REQUIRE(plugin != nullptr);
    auto* cache_once =
        reinterpret_cast<bool (*)(std::byte*, std::size_t)>(dlsym(plugin, "cache_once"));
    const mapped_memory memory(mib);
    if (!cache_once(memory.data(), mib)) {
        skip_without_monitor();
        FAIL("the plug-in cached nothing");
    }
    REQUIRE(dlclose(plugin) == 0);
    for (int i = 0; i < 10; ++i) {
        discard(memory.all());
    }
    CHECK(monitor_threads().size() == 1);

    // A second copy of the library is to the first as any other owner of a userfaultfd.
    cache_rig rig;
    CHECK(rig.use(memory.all()).tier() == tier::per_operation);
    CHECK(rig.noted("another userfaultfd") == 1);
}

TEST_CASE("the process exits while threads and static destructors free watched memory", "[exit]") {
    static const mapped_memory freed_at_exit(mib);
    skip_without_monitor();
    static cache_rig rig;
    static const auto* const busy = new mapped_memory(mib);
    CHECK(rig.use(freed_at_exit.all()).tier() == tier::cached);
    CHECK(rig.use(busy->all()).tier() == tier::cached);
    std::thread([] {
        for (;;) {
            discard(busy->all());
        }
    }).detach();
    CHECK(eventually([] { return rig.counts().invalidations == 1; }));
}

}  // namespace
}  // namespace millrace::test
