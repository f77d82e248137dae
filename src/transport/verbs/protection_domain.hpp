#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <string>
#include <vector>

#include "base/fallbacks.hpp"
#include "memory/device.hpp"
#include "memory/registrar.hpp"
#include "transport/verbs/async_events.hpp"
#include "transport/verbs/cm_channel.hpp"

namespace millrace::detail {

/// What a context's domains share.
struct domain_options {
    device* gpu = nullptr;
    fallback_log* fallbacks = nullptr;
};

/// One context's use of one NIC.
class protection_domain final : public registrar {
public:
    explicit protection_domain(const domain_options& options) : options_(options) {}
    protection_domain(const protection_domain&) = delete;
    protection_domain& operator=(const protection_domain&) = delete;
    ~protection_domain() override;

    /// On the NIC that `id` is bound to.
    error_code open(const rdma_cm_id& id);

    std::unique_ptr<memory_region> register_range(segment range, access rights,
                                                  const memory_info& memory, int& failure) override;
    [[nodiscard]] bool may_reach_device(int ordinal) const noexcept override;

    [[nodiscard]] ibv_pd* handle() const noexcept { return pd_.get(); }
    [[nodiscard]] const ibv_device_attr& limits() const noexcept { return limits_; }
    [[nodiscard]] const std::string& name() const noexcept { return name_; }
    [[nodiscard]] const sockaddr_storage& address() const noexcept { return address_; }
    [[nodiscard]] async_dispatcher& dispatcher() const noexcept { return *dispatcher_; }

    /// Null, with `errno` set, on failure.
    unique_mr register_host(segment range, access rights);

    /// By dma-buf or else through a peer-memory module, whether or not DMA then works. On failure
    /// null, with `errno` set and `story` saying what each way answered.
    unique_mr register_device(int ordinal, segment range, access rights, std::string& story);

private:
    enum class reach : std::uint8_t { untried, proved, unreachable };

    struct gpu_path {
        std::atomic<reach> state{reach::untried};
        int attempts = 0;
        std::shared_ptr<std::byte> scratch;  ///< Kept, since freeing it would wait for kernels.
    };

    [[nodiscard]] unsigned flags_for(access rights) const noexcept;
    bool reaches(int ordinal);
    void prove(int ordinal, gpu_path& path);

    domain_options options_;
    std::string name_;
    sockaddr_storage address_{};
    ibv_device_attr limits_{};
    cm_channel anchor_channel_;
    unique_cm_id anchor_;  ///< librdmacm closes a removed device once no id is bound to it.
    unique_pd pd_;
    std::shared_ptr<async_dispatcher> dispatcher_;
    std::mutex proof_mutex_;
    std::array<gpu_path, 64> gpus_;
};

/// Gives the domain for the NIC that an id is bound to.
class domain_source {
public:
    virtual ~domain_source() = default;
    virtual std::shared_ptr<protection_domain> domain_for(const rdma_cm_id& id, error_code& ec) = 0;
};

}  // namespace millrace::detail
