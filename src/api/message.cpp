#include <millrace/message.hpp>

#include "api/core.hpp"

namespace millrace::detail {
namespace {

void discard(core& owner, arrival::pointer& claimed) noexcept {
    if (owner.inherited()) {
        static_cast<void>(claimed.release());
    } else if (claimed) {
        const driver::session held(owner.drive);
        inbox& from = claimed->from().in();
        from.discard(std::move(claimed));
    }
}

/// Holds the one message that a probe claimed.
class claim final : public source {
public:
    claim(std::shared_ptr<core> in, arrival::pointer& claimed) noexcept
        : source(std::move(in)), message_(std::move(claimed)) {}
    claim(const claim&) = delete;
    claim& operator=(const claim&) = delete;
    ~claim() override { discard(*owner(), message_); }

    void receive(operation& done, int /*rank*/, match /*tags*/, segments room,
                 const transfer_options& how) override {
        receive_into(done, room, how);
    }

    void receive(operation& done, int /*rank*/, match /*tags*/, const segment_blocks& room,
                 const transfer_options& how) override {
        receive_into(done, room, how);
    }

private:
    template <class List>
    void receive_into(operation& done, const List& room, const transfer_options& how) {
        owner()->start(
            done, room, how, [&](engine& held, buffer_list&& bytes, const conditions& terms) {
                if (message_) {
                    held.matching().receive(done, message_, std::move(bytes), terms);
                } else {
                    held.completions().complete(
                        done, explain(error::invalid_argument, "the message was already received"));
                }
            });
    }

    arrival::pointer message_;
};

}  // namespace

message result_of<message>::take(operation& done, const std::shared_ptr<core>& owner) noexcept {
    message made;
    made.header_ = done.result;
    arrival::pointer claimed(static_cast<arrival*>(std::exchange(done.object, nullptr)));
    if (claimed) {
        try {
            made.state_ = std::make_shared<claim>(owner, claimed);
        } catch (const std::bad_alloc&) {
            discard(*owner, claimed);
            done.error = error::out_of_resources;
        }
    }
    return made;
}

}  // namespace millrace::detail
