#include "transport/verbs/rdma.hpp"

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <list>

#include "base/error.hpp"
#include "base/forks.hpp"
#include "base/log.hpp"
#include "transport/verbs/addresses.hpp"
#include "transport/verbs/cm_handshake.hpp"
#include "transport/verbs/cm_listener.hpp"

namespace millrace::detail {
namespace {

namespace asio = boost::asio;

/// Each holds buffers until rdma_cm finishes or gives up. Further requests wait in the kernel.
constexpr std::size_t most_unfinished_accepts = 64;

/// One context's domains, for each NIC that it has used: one for peers with a key, one for others.
class domain_table final : public domain_source {
public:
    explicit domain_table(const domain_options& options) : options_(options) {}

    std::shared_ptr<protection_domain> domain_for(const rdma_cm_id& id, bool trusted,
                                                  error_code& ec) override {
        for (const auto& known : domains_) {
            if (known->handle()->context == id.verbs && known->trusted() == trusted) {
                return known;
            }
        }
        auto made = std::make_shared<protection_domain>(options_, trusted);
        ec = made->open(id);
        return ec ? nullptr : domains_.emplace_back(std::move(made));
    }

private:
    domain_options options_;
    std::vector<std::shared_ptr<protection_domain>> domains_;
};

/// Calls back from the `io_context`, unless it has been destroyed first. It borrows the descriptor
/// that it waits on, and so goes before that is closed.
class descriptor_watch {
public:
    explicit descriptor_watch(asio::io_context& io) : io_(io), descriptor_(io) {}
    descriptor_watch(const descriptor_watch&) = delete;
    descriptor_watch& operator=(const descriptor_watch&) = delete;
    ~descriptor_watch() { let_go(); }

    error_code borrow(int fd) {
        error_code ec;
        descriptor_.assign(fd, ec);  // NOLINT(bugprone-unused-return-value): it is `ec` again
        return ec ? system_failure(error::out_of_resources, "cannot wait on rdma_cm", ec.value())
                  : ec;
    }

    void let_go() noexcept { descriptor_.release(); }

    void when_ready(std::function<void()> call) {
        descriptor_.async_wait(
            asio::posix::descriptor_base::wait_read,
            [checked = guard(std::move(call))](const error_code&) { checked(); });
    }

    void soon(std::function<void()> call) { asio::post(io_, guard(std::move(call))); }

private:
    std::function<void()> guard(std::function<void()> call) {
        return [alive = std::weak_ptr(alive_), call = std::move(call)] {
            if (!alive.expired()) {
                call();
            }
        };
    }

    asio::io_context& io_;
    asio::posix::stream_descriptor descriptor_;
    std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

/// Runs one handshake to its end. `Start` is the peer's address, or its request.
class connecting final : public rdma_activity {
public:
    template <class Start>
    connecting(asio::io_context& io, std::shared_ptr<domain_source> domains, std::string key,
               const Start& start, rdma_network::on_connected done)
        : handshake_(std::move(domains), plan_buffers(), std::move(key), start),
          done_(std::move(done)),
          watch_(io),
          data_watch_(io) {
        if (!handshake_.over()) {
            failure_ = watch_.borrow(handshake_.descriptor());
            if (std::is_same_v<Start, cm_event> &&
                !data_watch_.borrow(handshake_.data_descriptor())) {
                data_watch_.when_ready([this] { handshake_.on_data(); });
            }
        }
        watch_.soon([this] { on_ready(); });
    }

    [[nodiscard]] sockaddr_storage local_address() const override { return {}; }
    [[nodiscard]] bool refused() const override { return handshake_.refused(); }

private:
    void on_ready() {
        if (!failure_) {
            handshake_.advance();
            if (!handshake_.over()) {
                watch_.when_ready([this] { on_ready(); });
                return;
            }
        }
        watch_.let_go();
        data_watch_.let_go();
        // The callback may destroy this, so it is given nothing that lives here.
        const error_code ec = failure_ ? failure_ : handshake_.failure();
        const auto done = std::move(done_);
        done(ec, handshake_.take_link());
    }

    cm_handshake handshake_;
    rdma_network::on_connected done_;
    error_code failure_;
    descriptor_watch watch_;
    descriptor_watch data_watch_;
};

class listening final : public rdma_activity {
public:
    listening(asio::io_context& io, std::shared_ptr<domain_source> domains, std::string key,
              rdma_network::on_accepted accepted)
        : io_(io),
          domains_(std::move(domains)),
          key_(std::move(key)),
          accepted_(std::make_shared<rdma_network::on_accepted>(std::move(accepted))),
          watch_(io) {}

    error_code open(const sockaddr_storage& address) {
        error_code ec = listener_.open(address);
        if (!ec) {
            ec = watch_.borrow(listener_.descriptor());
        }
        if (!ec) {
            await_requests();
        }
        return ec;
    }

    [[nodiscard]] sockaddr_storage local_address() const override { return listener_.address(); }

private:
    using accept_list = std::list<std::unique_ptr<connecting>>;

    void await_requests() {
        if (!awaiting_ && unfinished_.size() < most_unfinished_accepts) {
            awaiting_ = true;
            watch_.when_ready([this] { on_ready(); });
        }
    }

    void on_ready() {
        awaiting_ = false;
        if (const auto request = listener_.next_request()) {
            const auto place = unfinished_.emplace(unfinished_.end());
            *place =
                std::make_unique<connecting>(io_, domains_, key_, *request,
                                             [this, place, peer = peer_address_of(*request->id)](
                                                 const error_code& ec, std::unique_ptr<link> made) {
                                                 on_finished(place, peer, ec, std::move(made));
                                             });
        }
        await_requests();
    }

    void on_finished(accept_list::iterator place, const sockaddr_storage& peer,
                     const error_code& ec, std::unique_ptr<link> made) {
        unfinished_.erase(place);
        await_requests();
        if (ec) {
            const bool ours = ec == error::cannot_pin || ec == error::out_of_resources;
            log(ours ? log_level::warning : log_level::info, "an RDMA connection from ",
                describe_rdma_address(peer), " was not accepted: ", ec.message());
            return;
        }
        // The copy keeps the callback alive should it destroy this.
        const auto accepted = accepted_;
        (*accepted)(std::move(made), peer);
    }

    asio::io_context& io_;
    std::shared_ptr<domain_source> domains_;
    std::string key_;
    std::shared_ptr<rdma_network::on_accepted> accepted_;
    cm_listener listener_;
    accept_list unfinished_;
    bool awaiting_ = false;
    descriptor_watch watch_;
};

class verbs_network final : public rdma_network {
public:
    verbs_network(asio::io_context& io, std::string interface, const domain_options& options)
        : io_(io),
          interface_(std::move(interface)),
          domains_(std::make_shared<domain_table>(options)) {}

    std::vector<sockaddr_storage> addresses() override { return rdma_addresses(interface_); }

    std::unique_ptr<rdma_activity> listen(const sockaddr_storage& address, std::string key,
                                          on_accepted accepted, error_code& ec) override {
        auto made = std::make_unique<listening>(io_, domains_, std::move(key), std::move(accepted));
        ec = made->open(address);
        return ec ? nullptr : std::move(made);
    }

    std::unique_ptr<rdma_activity> connect(const sockaddr_storage& address, std::string key,
                                           on_connected connected) override {
        return std::make_unique<connecting>(io_, domains_, std::move(key), address,
                                            std::move(connected));
    }

private:
    asio::io_context& io_;
    std::string interface_;
    std::shared_ptr<domain_table> domains_;
};

}  // namespace

std::unique_ptr<rdma_network> open_rdma(asio::io_context& io, const settings& limits, device* gpu,
                                        fallback_log& fallbacks, error_code& ec) {
    ec = cm_channel().open();
    if (ec) {
        return nullptr;
    }
    // librdmacm opens each device once, and the kernel lets only the opener use it.
    if (static const process_stamp first_user; first_user.inherited()) {
        ec =
            make_error(error::no_transport,
                       "this process is a fork of one that had already opened RDMA, and the kernel "
                       "refuses the device handles that it inherited; start it with exec, or fork "
                       "before listening or connecting");
        return nullptr;
    }
    return std::make_unique<verbs_network>(io, limits.interface,
                                           domain_options{.gpu = gpu, .fallbacks = &fallbacks});
}

}  // namespace millrace::detail
