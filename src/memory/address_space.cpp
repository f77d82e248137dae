#include "memory/address_space.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>

#include <charconv>
#include <string>
#include <string_view>

#include "host/proc_file.hpp"

namespace millrace::detail {
namespace {

constexpr const char* maps_path = "/proc/self/maps";

/// The kernel's `struct procmap_query`, which headers older than Linux 6.11 lack.
struct vma_query {
    std::uint64_t size = sizeof(vma_query);
    std::uint64_t query_flags = 0;
    std::uint64_t address = 0;
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
    std::uint64_t flags = 0;
    std::uint64_t page_size = 0;
    std::uint64_t offset = 0;
    std::uint64_t inode = 0;
    std::uint32_t device_major = 0;
    std::uint32_t device_minor = 0;
    std::uint32_t name_size = 0;
    std::uint32_t build_id_size = 0;
    std::uint64_t name_address = 0;
    std::uint64_t build_id_address = 0;
};

constexpr unsigned long query_request = _IOWR('f', 17, vma_query);
constexpr std::uint64_t shared_flag = 0x08;

std::optional<mapping_run> query(int fd, std::uintptr_t address) noexcept {
    vma_query vma{.address = address};
    if (ioctl(fd, query_request, &vma) != 0) {
        return std::nullopt;
    }
    const bool has_file = vma.inode != 0 || vma.device_major != 0 || vma.device_minor != 0;
    return mapping_run{{vma.begin, vma.end}, !has_file && (vma.flags & shared_flag) == 0};
}

std::string_view take_field(std::string_view& line, char separator) noexcept {
    const std::string_view field = line.substr(0, line.find(separator));
    line.remove_prefix(std::min(line.size(), field.size() + 1));
    return field;
}

std::uintptr_t parse_hex(std::string_view text) noexcept {
    std::uintptr_t value = 0;
    std::from_chars(text.data(), text.data() + text.size(), value, 16);
    return value;
}

struct maps_line {
    /// `begin-end permissions offset device inode name`
    explicit maps_line(std::string_view line) noexcept {
        mapping.span.begin = parse_hex(take_field(line, '-'));
        mapping.span.end = parse_hex(take_field(line, ' '));
        permissions = take_field(line, ' ');
        take_field(line, ' ');
        mapping.private_anonymous = permissions.ends_with('p') &&
                                    take_field(line, ' ') == "00:00" &&
                                    take_field(line, ' ') == "0";
    }

    mapping_run mapping;
    std::string_view permissions;
};

std::optional<mapping_run> read_on_to(proc_file& maps, std::uintptr_t address) {
    while (const auto line = maps.next_line()) {
        if (const mapping_run mapping = maps_line(*line).mapping; mapping.span.end > address) {
            return mapping.span.begin <= address ? std::optional(mapping) : std::nullopt;
        }
    }
    return std::nullopt;
}

template <class MappingAt>
std::optional<mapping_run> join(interval range, const MappingAt& mapping_at) {
    std::optional<mapping_run> run = mapping_at(range.begin);
    while (run && run->span.end < range.end) {
        const std::optional<mapping_run> next = mapping_at(run->span.end);
        if (!next) {
            return std::nullopt;
        }
        run->span.end = next->span.end;
        run->private_anonymous = run->private_anonymous && next->private_anonymous;
    }
    return run;
}

}  // namespace

std::size_t page_size() noexcept {
    static const auto size = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    return size;
}

address_space::address_space(method how) {
    if (how == method::fastest) {
        queries_.reset(open(maps_path, O_RDONLY | O_CLOEXEC));
        if (!query(queries_.get(), address_of(this))) {
            queries_.reset();
        }
    }
}

std::optional<mapping_run> address_space::around(interval range) const {
    if (queries_) {
        return join(range, [&](std::uintptr_t address) { return query(queries_.get(), address); });
    }
    proc_file maps(maps_path);
    return join(range, [&](std::uintptr_t address) { return read_on_to(maps, address); });
}

mapping_census address_space::census() {
    constexpr std::size_t usual_limit = 65530;
    mapping_census counted;
    counted.limit = proc_file("/proc/sys/vm/max_map_count").number_after("").value_or(usual_limit);
    proc_file maps(maps_path);
    mapping_run previous;
    std::string previous_permissions;
    while (const auto text = maps.next_line()) {
        const maps_line line(*text);
        ++counted.mappings;
        if (previous.private_anonymous && line.mapping.private_anonymous &&
            previous.span.end == line.mapping.span.begin &&
            previous_permissions == line.permissions) {
            ++counted.seams;
        }
        previous = line.mapping;
        previous_permissions = line.permissions;
    }
    return counted;
}

}  // namespace millrace::detail
