#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace millrace::detail {

/// A graceful close. Each side says `closing` after its last message, and `goodbye` once it has
/// heard the other's and no transfer is left. Then it hangs up.
class close_sequence {
public:
    enum class closer : std::uint8_t { nobody, this_side, peer };

    /// How far a side has spoken.
    enum class word : std::uint8_t { messages, closing, goodbye, hang_up };

    /// How far this side's own work has come. Each implies those before it.
    enum class work : std::uint8_t { sends_queued, transfers_open, none_left };

    void begin(closer who) noexcept { closer_ = begun() ? closer_ : who; }
    void on_said(word what) noexcept { said_ = std::max(said_, what); }
    void on_heard(word what) noexcept { heard_ = std::max(heard_, what); }

    [[nodiscard]] bool begun() const noexcept { return closer_ != closer::nobody; }
    [[nodiscard]] closer begun_by() const noexcept { return closer_; }
    [[nodiscard]] word said() const noexcept { return said_; }
    [[nodiscard]] word heard() const noexcept { return heard_; }

    /// What to say next, or `messages` for nothing yet.
    [[nodiscard]] word due(work left) const noexcept {
        struct step {
            word once_heard;
            work once_left;
            word say;
        };
        static constexpr std::array<step, 3> after_saying{{
            /* messages */ {word::messages, work::transfers_open, word::closing},
            /* closing  */ {word::closing, work::none_left, word::goodbye},
            /* goodbye  */ {word::goodbye, work::sends_queued, word::hang_up},
        }};
        const step& next = after_saying.at(static_cast<std::size_t>(said_));
        return begun() && heard_ >= next.once_heard && left >= next.once_left ? next.say
                                                                              : word::messages;
    }

    /// Whether a hang-up now is the end of a graceful close. Having said goodbye, the peer needs
    /// nothing more, and one whose context has gone says it without waiting for this side.
    [[nodiscard]] bool excuses_hang_up(work left) const noexcept {
        return said_ == word::goodbye || heard_ == word::goodbye ||
               (closer_ == closer::peer && left == work::none_left);
    }

private:
    closer closer_ = closer::nobody;
    word said_ = word::messages;
    word heard_ = word::messages;
};

}  // namespace millrace::detail
