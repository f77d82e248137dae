#include <algorithm>

#include "base/log.hpp"
#include "fuzz.hpp"
#include "protocol/hostile_peer.hpp"

// The first byte picks the link. Then each frame is a byte of length and that many bytes.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    millrace::detail::set_log_level(millrace::log_level::off);
    const auto input = std::as_bytes(std::span(data, size));
    std::vector<std::vector<std::byte>> frames;
    for (std::size_t at = 1; at < size; at += 1 + frames.back().size()) {
        const auto frame = input.subspan(at + 1, std::min<std::size_t>(data[at], size - at - 1));
        frames.emplace_back(frame.begin(), frame.end());
    }
    const auto result = millrace::test::receive_frames(size != 0 ? data[0] : 0, frames);
    millrace::test::must_hold(result.all_completed && result.held <= std::size_t{20} * 1024);
    return 0;
}
