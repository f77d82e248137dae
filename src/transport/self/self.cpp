#include "transport/self/self.hpp"

#include <algorithm>
#include <cstring>
#include <deque>
#include <vector>

#include "base/units.hpp"

namespace millrace::detail {
namespace {

constexpr std::size_t bytes_per_poll = 256 * kib;

class self_link final : public link {
public:
    self_link() {
        traits_.transport = transport::self;
        traits_.max_frame = 64 * kib + 64;
        traits_.eager_limit = 64 * kib;
        traits_.reads = true;
        traits_.same_process = true;
    }

    std::byte* reserve(std::size_t size) override {
        if (sent_.used >= bytes_per_poll) {
            return nullptr;
        }
        sent_.bytes.resize(std::max(sent_.bytes.size(), sent_.used + sizeof size + size));
        return sent_.bytes.data() + sent_.used + sizeof size;
    }

    void commit(std::size_t size) override {
        std::memcpy(sent_.bytes.data() + sent_.used, &size, sizeof size);
        sent_.used += sizeof size + size;
    }

    void flush() override {}

    bool poll(link_handler& handler) override {
        const bool had_work = has_work();
        // The handler sends while it looks at a frame, so frames are read from the other batch.
        if (delivered_ == arriving_.used) {
            arriving_.used = delivered_ = 0;
            std::swap(arriving_, sent_);
        }
        for (bool more = true; more && delivered_ < arriving_.used;) {
            std::size_t size = 0;
            const std::byte* const at = arriving_.bytes.data() + delivered_;
            std::memcpy(&size, at, sizeof size);
            delivered_ += sizeof size + size;
            more = handler.on_frame({at + sizeof size, size});
        }
        copy_some();
        return had_work;
    }

    bool arm() override { return !has_work(); }
    void disarm(bool /*signalled*/) override {}
    [[nodiscard]] link_descriptors descriptors() const noexcept override { return {}; }
    void shut() noexcept override { reads_.clear(); }

    void read(std::span<const read_range> ranges, const std::shared_ptr<shared_block>& /*block*/,
              read_job& job) override {
        for (const read_range& range : ranges) {
            reads_.push_back({range, nullptr});
        }
        reads_.push_back({{}, &job});
    }

private:
    struct batch {
        std::vector<std::byte> bytes;
        std::size_t used = 0;
    };

    struct queued_read {
        read_range range;
        read_job* finishes;
    };

    [[nodiscard]] bool has_work() const noexcept {
        return sent_.used != 0 || delivered_ != arriving_.used || !reads_.empty();
    }

    void copy_some() {
        for (std::size_t budget = bytes_per_poll; budget != 0 && !reads_.empty();) {
            read_range& range = reads_.front().range;
            const std::size_t size = std::min(range.size, budget);
            if (size != 0) {
                std::memmove(range.to, pointer_to(range.from), size);
            }
            range = {range.to + size, range.from + size, range.size - size};
            budget -= size;
            if (range.size == 0) {
                read_job* const finished = reads_.front().finishes;
                reads_.pop_front();
                if (finished != nullptr) {
                    finished->on_read_done(true);
                }
            }
        }
    }

    batch sent_;
    batch arriving_;
    std::size_t delivered_ = 0;
    std::deque<queued_read> reads_;
};

}  // namespace

std::unique_ptr<link> make_self_link() {
    return std::make_unique<self_link>();
}

}  // namespace millrace::detail
