#pragma once

#include <memory>
#include <optional>

#include "protocol/buffer_list.hpp"
#include "protocol/completions.hpp"
#include "protocol/fifo_table.hpp"

namespace millrace::detail {

class connection;
class engine;
class inbound;
class outbound;
class transfer;

/// `transfer_options`, with the clock already read.
struct conditions {
    time_point deadline = never;
    std::optional<CUstream_st*> stream = std::nullopt;
    bool synchronous = false;
};

/// A send or a receive that could not complete at once. It owns itself until it completes.
class operation : public pending, public list_hook<>, public pooled {
public:
    operation(completion& result, buffer_list&& bytes) noexcept
        : pending(result), buffer(std::move(bytes)) {}

    /// Completes and destroys it: now, or once its transfer has let go of the buffer.
    void finish(engine& owner, const error_code& ec) noexcept;

    struct transfer_deleter {
        void operator()(transfer* ended) const noexcept;
    };

    std::unique_ptr<transfer, transfer_deleter>
        moving;  ///< Only if it needs more than one copy by the CPU.
    [[no_unique_address]] buffer_list buffer;
};

/// Its tag and rank are those of its result.
class send_operation final : public operation {
public:
    enum class stage : std::uint8_t { queued, announced, cancelled, timed_out, ended };

    send_operation(completion& result, buffer_list&& bytes, connection& to,
                   std::uint32_t in_space) noexcept;
    ~send_operation() override;

    void cancel(const error_code& why) noexcept override;
    void abandon() noexcept override;

    /// Its transfer, made on first use.
    outbound& supplier();

    stage progress = stage::queued;  ///< `cancelled` and `timed_out` await the peer's answer.
    bool must_announce = false;
    std::uint32_t space;
    std::uint32_t id = 0;
    connection& peer;
};

/// A receive, a probe or a discard.
class receive_operation final : public operation, public list_hook<same_key> {
public:
    enum class purpose : std::uint8_t { receive, claim, peek, discard };

    receive_operation(completion& result, buffer_list&& room, engine& in, const match_key& accepts,
                      connection* from) noexcept
        : operation(result, std::move(room)), owner(in), peer(from), key_(accepts) {}

    void cancel(const error_code& why) noexcept override;
    void abandon() noexcept override;

    [[nodiscard]] const match_key& key() const noexcept { return key_; }

    /// Its transfer, made on first use.
    inbound& fetcher();

    purpose aim = purpose::receive;
    std::uint64_t sequence = 0;  ///< Zero until `posted_receives` indexes it.
    engine& owner;
    connection* peer;  ///< The endpoint that it names, while it is posted.

private:
    match_key key_;
};

}  // namespace millrace::detail
