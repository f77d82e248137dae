#pragma once

#include <cstdint>
#include <memory>
#include <millrace/context.hpp>
#include <optional>
#include <vector>

#include "driver.hpp"
#include "other_work.hpp"
#include "region.hpp"
#include "result.hpp"

namespace millrace::bench {

/// What one process does in a round, and the memory that it does it with.
class side {
public:
    /// Opens the GPU if the plan needs it, binds the calling thread, and allocates for all rows.
    side(const plan& wanted, role who, const context& owner, const endpoint& peer,
         boost::asio::io_context& io);

    /// Changes to a row's setting, and forgets what has been observed.
    void select(const trial& setting);

    /// Untimed: writes the payload of a round.
    void prepare(std::uint64_t round, std::size_t messages);

    void transfer(histogram* round_trips);

    /// Untimed: checks what has arrived. @throws wrong_payload
    void verify();

    /// What has been observed since `select`.
    [[nodiscard]] side_result result() const;

private:
    struct storage {
        direction way;
        region buffer;
        std::optional<region> bounce;
    };

    void allocate(const plan& wanted);
    void share_region();
    [[nodiscard]] pattern payload(direction way) const;

    role who_;
    mode mode_;
    const context& context_;
    endpoint peer_;
    std::vector<storage> storage_;
    grant granted_;            ///< If the other side reads or writes.
    remote_region theirs_;     ///< If this one does.
    std::vector<flow> flows_;  ///< One for each `storage_`, in the order of a round trip.
    std::unique_ptr<driver> driver_;
    other_work other_work_;
    observations seen_;
    statistics before_;
    std::uint64_t round_ = 0;
    std::size_t messages_ = 0;
};

/// Initialises CUDA if this side of the plan needs it, or says why it cannot.
void open_gpu(const plan& wanted, role who);

}  // namespace millrace::bench
