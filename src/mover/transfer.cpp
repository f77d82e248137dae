#include "mover/transfer.hpp"

#include "base/error.hpp"
#include "mover/lane.hpp"
#include "mover/mover.hpp"

namespace millrace::detail {
namespace {

class transfer_job final : public slow_job {
public:
    transfer_job(transfer& of, std::function<void()> slow, std::function<void()> then) noexcept
        : of_(of), slow_(std::move(slow)), then_(std::move(then)) {}

    void run() noexcept override {
        try {
            slow_();
        } catch (const std::bad_alloc&) {
            failure_ = error::out_of_resources;
        }
    }

    void finish() noexcept override {
        of_.end_use(failure_, then_);
        delete this;
    }

private:
    transfer& of_;
    std::function<void()> slow_;
    std::function<void()> then_;
    error_code failure_;
};

}  // namespace

transfer::transfer(mover& in, const buffer_list& buffer, millrace::path& taken)
    : mover_(in), buffer_(buffer), taken_(taken) {
    mover_.adopt(*this);
}

transfer::~transfer() {
    MILLRACE_ASSERT(uses_ == 0);
    if (lane_ != nullptr) {
        lane_->owner().release();
    }
}

void transfer::bind(lane& to) noexcept {
    MILLRACE_ASSERT(lane_ == nullptr);
    lane_ = &to;
    to.owner().retain();
}

void transfer::engage(std::uint32_t id) noexcept {
    MILLRACE_ASSERT(lane_ != nullptr && !engaged());
    id_ = id;
}

void transfer::follow(std::optional<CUstream_st*> stream) {
    if (!stream) {
        buffer_.for_each_copying_gpu([&](int ordinal) {
            if (mover_.gpu_work().await_plain_copies(ordinal, gate_)) {
                gate_.note_started();
            }
        });
    } else if (mover_.gpu() != nullptr && mover_.gpu()->in_use()) {  // Else no stream has work.
        mover_.gpu_work().await_stream(
            *stream, buffer_.on_host() ? std::nullopt : std::optional(buffer_.ordinal()), gate_);
        gate_.note_started();
    }
}

void transfer::end(const error_code& ec) noexcept {
    if (std::exchange(ended_, true)) {
        return;
    }
    outcome_ = ec;
    list_hook<in_line>::unlink();
    if (gated()) {
        mover_.gpu_work().abandon_stream(gate_);
    }
    on_ending();
    if (uses_ == 0) {
        mover_.retire(*this);
    }
}

void transfer::fail(const error_code& ec) noexcept {
    engaged() ? lane_->owner().fail(ec) : fail_alone(ec);
}

void transfer::abandon() noexcept {
    if (!ended_) {
        engaged() ? lane_->owner().abort() : fail_alone(operation_aborted());
    }
}

void transfer::retire() noexcept {
    MILLRACE_ASSERT(ended_ && uses_ == 0);
    if (lane_ != nullptr) {
        lane_->owner().touch();  // Others may be waiting for its staging chunks.
    }
    on_retired(outcome_);
}

bool transfer::goes_on_after_use(const error_code& ec) noexcept {
    MILLRACE_ASSERT(uses_ != 0);
    if (--uses_ == 0 && ended_) {
        mover_.retire(*this);
    }
    if (ended_) {
        return false;
    }
    if (lane_ != nullptr) {
        lane_->owner().touch();
    }
    if (ec) {
        fail(ec);
    }
    return !ec && (!engaged() || lane_->usable());
}

void transfer::off_engine(std::function<void()> slow, std::function<void()> then) {
    mover_.queue(*new transfer_job(*this, std::move(slow), std::move(then)));
    begin_use();
}

pinning transfer::pin_next(pin_set& pins, extent& part, access rights, usage& account) {
    if (request_ && !request_->answered) {
        return pinning::later;
    }
    if (pins.covering(part.range()) != nullptr) {
        return pinning::held;
    }
    registrar& domain = *lane_->traits().domain;
    const std::size_t largest = mover_.cache().largest_pin();
    const std::unique_ptr<pin_request> asked = std::move(request_);
    pin held;
    if (asked && asked->part.data == part.data && asked->part.size <= part.size) {
        part.size = asked->part.size;
        held = std::move(asked->result);
        if (!held) {
            return pinning::refused;
        }
        pins.charge(account, part.size);
    } else {
        held = mover_.cache().find(domain, part.range(), rights, part.kind);
        if (!held && part.size > largest && largest != 0) {
            part.size = largest;
            held = mover_.cache().find(domain, part.range(), rights, part.kind);
        }
    }
    if (held) {
        const bool staging = part.block() != nullptr && !buffer_.on_host();
        taken_.tier = staging ? taken_.tier : std::max(taken_.tier, held.tier());
        pins.add(std::move(held));
        return pinning::held;
    }
    if (buffer_.count() > 1 && part.size < smallest_extent_to_register &&
        part.declared == nullptr && part.size < buffer_.size()) {
        mover_.fallbacks().note(
            "copied instead of registered: the small parts of a list, unless they lie in "
            "registered memory");
        return pinning::refused;
    }
    // A piece that already holds pins goes ahead as it is, so that they are let go.
    if (pins.empty() && (account.total() == 0 || account.total() + part.size <= 2 * largest)) {
        request_pin(part, rights);
    }
    return pinning::later;
}

void transfer::request_pin(const extent& part, access rights) {
    auto request = std::make_unique<pin_request>(pin_request{part, false, {}});
    off_engine(
        [&cache = mover_.cache(), &asked = *request, domain = lane_->traits().domain, rights] {
            try {
                asked.result = cache.acquire(*domain, asked.part.range(), rights, asked.part.kind);
            } catch (const std::bad_alloc&) {
                asked.result = {};  // The bytes are copied instead.
            }
        },
        [this] {
            request_->answered = true;
            resume();
        });
    request_ = std::move(request);
}

std::function<void()> transfer::pinner_of(const std::shared_ptr<shared_block>& block,
                                          int ordinal) const {
    if (block->pin_tried()) {
        return {};
    }
    return [&from = mover_, block, ordinal] {
        if (const error_code ec = block->pin_for(*from.gpu(), ordinal)) {
            from.fallbacks().note("the GPU copies through pageable memory, as it cannot pin ours",
                                  ec.message());
        }
    };
}

bool transfer::take_chunk(staging_pool::chunk& into, usage& held) {
    if (awaits_chunk_ || held.total() >= staging_depth) {
        return false;
    }
    error_code ec;
    const std::shared_ptr<shared_block> next = mover_.staging().next(ec);
    if (!next) {
        fail(ec);
        return false;
    }
    if (auto pin_it = buffer_.on_host() ? nullptr : pinner_of(next, buffer_.ordinal())) {
        off_engine(std::move(pin_it), [this] {
            awaits_chunk_ = false;
            resume();
        });
        awaits_chunk_ = true;
        return false;
    }
    mover_.staging().take(into, held);
    return true;
}

buffer_shape transfer::shape() const noexcept {
    const extent first = buffer_.size() != 0 ? buffer_.at(0, 1) : extent{};
    const shared_block* block = first.block();
    const registrar* domain = lane_->traits().domain.get();
    const bool might_reach =
        domain != nullptr && (buffer_.kind() == memory_kind::device ||
                              (buffer_.kind() == memory_kind::device_pooled &&
                               first.declared != nullptr && !first.declared->nic_refuses));
    if (domain != nullptr && !buffer_.on_host() && !mover_.limits().gpudirect) {
        mover_.fallbacks().note("device memory is staged, because MILLRACE_GPUDIRECT is off");
    }
    return {.size = buffer_.size(),
            .extents = buffer_.count(),
            .kind = buffer_.kind(),
            .in_shared_block = block != nullptr && block->descriptor() >= 0,
            .nic_reaches = might_reach && mover_.limits().gpudirect &&
                           domain->may_reach_device(buffer_.ordinal())};
}

}  // namespace millrace::detail
