#pragma once

#include <array>
#include <atomic>
#include <chrono>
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
    bool keyed = false;  ///< Every peer proves the key, and so is trusted.
};

/// How peers get at a registration.
enum class exposure : std::uint8_t {
    none,
    windows,  ///< Through the windows that links bind on it.
    open,     ///< All of it, from any connection, for whoever knows or guesses its key.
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
    [[nodiscard]] bool may_expose(memory_kind kind) const noexcept override;

    /// On iWARP the response to a READ is a write by the peer, so the sink has to be open.
    [[nodiscard]] bool may_read() const noexcept { return options_.keyed || !iwarp_; }

    [[nodiscard]] ibv_pd* handle() const noexcept { return pd_.get(); }
    [[nodiscard]] const ibv_device_attr& limits() const noexcept { return limits_; }
    [[nodiscard]] const std::string& name() const noexcept { return name_; }
    [[nodiscard]] const sockaddr_storage& address() const noexcept { return address_; }
    [[nodiscard]] async_dispatcher& dispatcher() const noexcept { return *dispatcher_; }

    /// Null, with `errno` set, on failure. Changes `how` where the memory takes no windows.
    unique_mr register_host(segment range, access rights, exposure& how);

    /// By dma-buf or else through a peer-memory module, whether or not DMA then works. On failure
    /// null, with `errno` set and `story` saying what each way answered.
    unique_mr register_device(int ordinal, segment range, access rights, exposure& how,
                              std::string& story);

private:
    enum class reach : std::uint8_t { untried, proved, unreachable };
    enum class device_way : std::uint8_t { unknown, dmabuf, peer_memory };

    struct gpu_path {
        std::atomic<reach> state{reach::untried};
        int attempts = 0;
        std::atomic<std::chrono::steady_clock::time_point> next_try{};
        std::shared_ptr<std::byte> scratch;  ///< Kept, since freeing it would wait for kernels.
    };

    [[nodiscard]] unsigned flags_for(access rights, exposure how) const noexcept;
    [[nodiscard]] exposure without_windows() const noexcept {
        return options_.keyed ? exposure::open : exposure::none;
    }
    bool reaches(int ordinal);
    void prove(int ordinal, gpu_path& path);

    domain_options options_;
    std::string name_;
    sockaddr_storage address_{};
    ibv_device_attr limits_{};
    bool iwarp_ = false;
    bool has_windows_ = false;
    bool survives_fork_ = false;
    std::atomic<device_way> way_{device_way::unknown};  ///< Without a key: what worked first.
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
