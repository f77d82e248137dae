#include "behaviour/storage.hpp"

#include <sstream>

#include "rig/rig.hpp"
#include "support/simulated_device.hpp"

namespace millrace::test {
namespace {

/// Never destroyed, since the CUDA runtime goes first at exit.
test_memory* gpu() {
    static test_memory* const instance = []() -> test_memory* {
        const std::string which = parameter("TEST_GPU", "none");
        if (which == "none") {
            return nullptr;
        }
        demand(which == "simulated" || which == "real", "TEST_GPU must be none, simulated or real");
        std::unique_ptr made = which == "real" ? gpu_memory() : simulated_memory();
        if (!made) {
            skip_program("there is no GPU");
        }
        return made.release();
    }();
    return instance;
}

std::vector<memory_choice> all_kinds() {
    std::vector<memory_choice> kinds{memory_choice::allocated()};
    for (const buffer_kind kind : all_buffer_kinds) {
        if (kind == buffer_kind::pageable || gpu() != nullptr) {
            kinds.push_back({kind});
        }
    }
    return kinds;
}

memory_choice parse_kind(const std::string& name) {
    for (memory_choice each : all_kinds()) {
        each.registered = name.ends_with("+registered");
        if (each.name() == name) {
            return each;
        }
    }
    fail("TEST_MEMORY names '" + name + "', which is no kind of memory or needs TEST_GPU");
}

void add_pairs(const std::string& word, std::vector<memory_pair>& pairs) {
    if (word != "every" && word != "each") {
        const std::size_t colon = word.find(':');
        pairs.push_back({parse_kind(word.substr(0, colon)), parse_kind(word.substr(colon + 1))});
        return;
    }
    const memory_choice pageable;
    for (const memory_choice& of_a : all_kinds()) {
        for (const memory_choice& of_b : all_kinds()) {
            if (word == "every" || of_a == of_b || of_a == pageable || of_b == pageable) {
                pairs.push_back({of_a, of_b});
            }
        }
    }
}

std::shared_ptr<std::byte> allocate(const context& owner, memory_choice choice, std::size_t size) {
    if (!choice.kind) {
        const auto block = std::make_shared<allocation>(owner.allocate(size));
        return {block, block->data()};
    }
    if (choice.kind != buffer_kind::pageable) {
        return gpu()->allocate(*choice.kind, size);
    }
    // From the allocator, so that addresses come back with new pages as they do in applications.
    return {static_cast<std::byte*>(::operator new(size)), [](void* p) { ::operator delete(p); }};
}

}  // namespace

std::string memory_choice::name() const {
    return std::string(kind ? to_string(*kind) : "allocated") + (registered ? "+registered" : "");
}

memory_hint memory_choice::hint() const {
    switch (kind.value_or(buffer_kind::pageable)) {
        case buffer_kind::pageable:
        case buffer_kind::pinned:
        case buffer_kind::host_registered:
            return memory_hint::host;
        case buffer_kind::managed:
            return memory_hint::unknown;
        default:
            return memory_hint::device;
    }
}

const std::vector<memory_pair>& tested_memory() {
    static const std::vector<memory_pair> all = [] {
        std::vector<memory_pair> pairs;
        std::istringstream words(parameter("TEST_MEMORY", "pageable:pageable"));
        for (std::string word; std::getline(words, word, ',');) {
            add_pairs(word, pairs);
        }
        demand(!pairs.empty(), "TEST_MEMORY is empty");
        return pairs;
    }();
    return all;
}

std::string new_gpu_misuses() {
    static std::size_t reported = 0;
    std::string text;
    if (gpu() != nullptr && gpu()->simulation() != nullptr) {
        for (const auto all = gpu()->simulation()->misuses(); reported < all.size(); ++reported) {
            text += all[reported] + '\n';
        }
    }
    return text;
}

storage::storage(const context& owner, memory_choice choice, std::size_t size)
    : size_(size),
      on_host_(choice.hint() == memory_hint::host),
      bytes_(allocate(owner, choice, size)) {
    if (choice.registered) {
        registration_ = owner.register_memory(asio::buffer(data(), size));
    }
}

void storage::through_host(const editor& change, bool read_first) {
    if (on_host_) {
        change({data(), size_});
        return;
    }
    const auto copy = std::make_unique_for_overwrite<std::byte[]>(size_);
    const std::span image(copy.get(), size_);
    if (read_first) {
        gpu()->read(data(), image);
    }
    change(image);
    gpu()->write(data(), image);
}

}  // namespace millrace::test
