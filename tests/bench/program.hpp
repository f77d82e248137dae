#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace millrace::bench {

/// Fails the test if `condition` does not come true within a generous deadline.
void await(const std::function<bool()>& condition);

/// A running millrace-bench, whose output is collected.
class program {
public:
    /// `arguments` are separated by spaces. `variable` is one more `NAME=value` for it.
    explicit program(const std::string& arguments, const std::string& variable = {});
    program(const program&) = delete;
    program& operator=(const program&) = delete;
    ~program();

    [[nodiscard]] pid_t pid() const { return pid_; }
    [[nodiscard]] std::string out() const;
    [[nodiscard]] std::string err() const;

    bool ended();

    /// Waits for the exit status, which is -1 after a signal.
    int status();

    /// Waits for the address that `--listen` prints.
    [[nodiscard]] std::string address() const;

    /// Waits for the second process.
    [[nodiscard]] pid_t child() const;

private:
    int out_;
    int err_;
    pid_t pid_ = -1;
    std::optional<int> status_;
};

}  // namespace millrace::bench
