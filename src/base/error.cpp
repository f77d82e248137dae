#include "base/error.hpp"

#include <sys/resource.h>

#include <cerrno>
#include <deque>
#include <unordered_map>

#include "base/forks.hpp"

namespace millrace {
namespace {

// A code's low byte is its kind, and the rest numbers its particulars, from 1.
constexpr int kind_bits = 8;
constexpr int kind_mask = (1 << kind_bits) - 1;
constexpr int last_serial = (1 << 23) - 1;

class particulars_table {
public:
    /// Never destroyed, since codes are printed by other static objects' destructors.
    static particulars_table& instance() {
        static auto* const table = new particulars_table;
        return *table;
    }

    int intern(std::string text) {
        const std::scoped_lock lock(detail::process_mutex());
        if (const auto known = serials_.find(text); known != serials_.end()) {
            return known->second;
        }
        if (order_.size() == capacity) {
            serials_.erase(texts_[order_.front()]);
            texts_.erase(order_.front());
            order_.pop_front();
        }
        serial_ = serial_ % last_serial + 1;
        order_.push_back(serial_);
        serials_.emplace(texts_[serial_] = std::move(text), serial_);
        return serial_;
    }

    std::string find(int serial) {
        const std::scoped_lock lock(detail::process_mutex());
        const auto found = texts_.find(serial);
        return found == texts_.end() ? std::string{} : found->second;
    }

private:
    static constexpr std::size_t capacity = 2048;

    std::unordered_map<int, std::string> texts_;
    std::unordered_map<std::string_view, int> serials_;
    std::deque<int> order_;
    int serial_ = 0;
};

/// Gives `asio::error::timed_out` other words than "Connection timed out". Categories with one id
/// are equal, and this is the system category's.
class timeout_category final
    : public boost::system::error_category {  // NOLINT(*-virtual-class-destructor)
public:
    constexpr timeout_category() noexcept : error_category(0xB2AB117A257EDFD1) {}

    [[nodiscard]] const char* name() const noexcept override { return "system"; }
    [[nodiscard]] std::string message(int /*value*/) const override {
        return "the operation's own timeout passed";
    }
    [[nodiscard]] boost::system::error_condition default_error_condition(
        int value) const noexcept override {
        return boost::system::system_category().default_error_condition(value);
    }
};

const char* describe(error kind) {
    switch (kind) {
        case error::truncated:
            return "the message is longer than the receive buffer";
        case error::peer_closed:
            return "the peer closed the connection";
        case error::peer_lost:
            return "the peer died, aborted the connection or stopped answering";
        case error::closed:
            return "the endpoint, listener or context is closed";
        case error::invalid_argument:
            return "invalid argument";
        case error::invalid_address:
            return "invalid address";
        case error::invalid_setting:
            return "invalid setting";
        case error::connection_failed:
            return "cannot connect";
        case error::listen_failed:
            return "cannot listen";
        case error::no_transport:
            return "the transport is not available";
        case error::version_mismatch:
            return "the peer speaks another version of the wire format";
        case error::wrong_key:
            return "the two sides do not hold the same key";
        case error::protocol_violation:
            return "the peer broke the protocol";
        case error::cannot_pin:
            return "cannot register the memory";
        case error::out_of_resources:
            return "out of memory, descriptors or threads";
        case error::device_failure:
            return "the GPU driver reported an error";
        case error::startup_failed:
            return "the ranks of the job could not find each other";
        case error::communicator_broken:
            return "a collective of this communicator has failed";
        case error::transfer_aborted:
            return "the peer aborted the transfer";
        case error::access_denied:
            return "no live grant to this endpoint allows that access";
    }
    return "unknown millrace error";
}

// Boost's categories have a protected, non-virtual destructor by design.
class category final : public boost::system::error_category {  // NOLINT(*-virtual-class-destructor)
public:
    constexpr category() noexcept : error_category(0x6d696c6c72616365) {}

    [[nodiscard]] const char* name() const noexcept override { return "millrace"; }

    [[nodiscard]] boost::system::error_condition default_error_condition(
        int value) const noexcept override {
        return {value & kind_mask, *this};
    }

    using error_category::message;
    [[nodiscard]] std::string message(int value) const override {
        std::string text = particulars_table::instance().find(value >> kind_bits);
        return text.empty() ? describe(static_cast<error>(value & kind_mask)) : text;
    }
};

}  // namespace

const boost::system::error_category& error_category() noexcept {
    static const category instance;
    return instance;
}

error_code make_error_code(error kind) noexcept {
    return {static_cast<int>(kind), error_category()};
}

bool operator==(const error_code& code, error kind) noexcept {
    return code.category() == error_category() &&
           (code.value() & kind_mask) == static_cast<int>(kind);
}

error_code detail::explain(error kind, std::string particulars) noexcept {
    try {
        const int serial = particulars_table::instance().intern(std::move(particulars));
        return {static_cast<int>(kind) | (serial << kind_bits), error_category()};
    } catch (const std::exception&) {
        return kind;
    }
}

error_code detail::system_failure(error kind, std::string_view what, int number) {
    rlimit limit{};
    if (number == EMFILE && getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        return make_error(error::out_of_resources, what, ": all ", limit.rlim_cur,
                          " descriptors are in use; raise the limit with ulimit -n");
    }
    const bool exhausted = number == ENFILE || number == ENOMEM || number == ENOBUFS;
    return make_error(exhausted ? error::out_of_resources : kind, what, ": ",
                      describe_errno(number));
}

error_code detail::operation_aborted() noexcept {
    return {ECANCELED, boost::system::system_category()};
}

error_code detail::timed_out() noexcept {
    static constinit const timeout_category worded;
    return {ETIMEDOUT, worded};
}

}  // namespace millrace
