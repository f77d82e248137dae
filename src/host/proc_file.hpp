#pragma once

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string_view>

namespace millrace::detail {

/// Reads a file of /proc by lines, through a descriptor that `exec` closes, as a stream's is not.
/// A file that cannot be opened has no lines.
class proc_file {
public:
    explicit proc_file(const char* path) noexcept : file_(std::fopen(path, "re")) {}
    proc_file(const proc_file&) = delete;
    proc_file& operator=(const proc_file&) = delete;
    ~proc_file() { std::free(line_); }  // NOLINT(*-no-malloc): `getline` allocated it.

    /// Valid until the next call.
    std::optional<std::string_view> next_line() noexcept {
        const ssize_t length = file_ ? getline(&line_, &capacity_, file_.get()) : -1;
        return length > 0 ? std::optional(std::string_view(line_, length)) : std::nullopt;
    }

    /// The number on the next line that starts with `label`.
    std::optional<std::size_t> number_after(std::string_view label) noexcept {
        while (const auto line = next_line()) {
            if (line->starts_with(label)) {
                return std::strtoull(line_ + label.size(), nullptr, 10);
            }
        }
        return std::nullopt;
    }

private:
    struct closer {
        void operator()(std::FILE* file) const noexcept { static_cast<void>(std::fclose(file)); }
    };

    std::unique_ptr<std::FILE, closer> file_;
    char* line_ = nullptr;
    std::size_t capacity_ = 0;
};

}  // namespace millrace::detail
