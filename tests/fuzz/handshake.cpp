#include "connect/handshake.hpp"

#include <algorithm>
#include <deque>

#include "fuzz.hpp"

using namespace millrace;
using namespace millrace::detail::handshake;
using millrace::test::must_hold;

namespace {

/// Cuts one message off a stream, as a TCP channel does.
bytes_view take_message(bytes_view& stream) {
    std::size_t size = 0;
    for (std::size_t missing = header_size; missing > 0 && size < stream.size();) {
        size = std::min(size + missing, stream.size());
        missing = bytes_missing(stream.first(size));
    }
    must_hold(size <= max_message);
    const bytes_view taken = stream.first(size);
    stream = stream.subspan(size);
    return taken;
}

/// Gives each length-prefixed piece a valid header, which mutation alone rarely finds.
bytes with_headers(bytes_view pieces) {
    bytes stream;
    while (!pieces.empty()) {
        const std::size_t size =
            std::min(std::to_integer<std::size_t>(pieces[0]), pieces.size() - 1);
        bytes header = encode(acceptance{});
        header[6] = static_cast<std::byte>(header_size + size);
        header[7] = static_cast<std::byte>((header_size + size) >> 8);
        std::ranges::copy(bytes_view(header).first(header_size), std::back_inserter(stream));
        std::ranges::copy(pieces.subspan(1, size), std::back_inserter(stream));
        pieces = pieces.subspan(1 + size);
    }
    return stream;
}

/// Delivers `count` honest messages, so that fuzzing also starts from the states behind the proof.
void advance(connecting_side& client, listening_side& server, int count) {
    std::deque<bytes> to_server{client.first_message()};
    std::deque<bytes> to_client;
    for (; count > 0; --count) {
        if (client.current() == connecting_side::state::choosing) {
            to_server.push_back(client.choose({}));
        }
        const bool for_server = !to_server.empty();
        std::deque<bytes>& queue = for_server ? to_server : to_client;
        step next =
            for_server ? server.on_message(queue.front()) : client.on_message(queue.front());
        queue.pop_front();
        std::ranges::move(next.replies, std::back_inserter(for_server ? to_client : to_server));
    }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    if (size == 0) {
        return 0;
    }
    const int honest = data[0] % 7;
    connecting_side client("key");
    listening_side server("key", {});
    advance(client, server, honest);
    const bytes_view raw = std::as_bytes(std::span(data, size)).subspan(1);
    const bytes framed = with_headers(raw);
    for (bytes_view stream = data[0] < 128 ? framed : raw; !stream.empty();) {
        const bytes_view input = take_message(stream);
        error_code ec;
        if (const std::optional<message> content = decode(input, ec)) {
            must_hold(std::ranges::equal(encode(*content), input));
        }
        client.on_message(input);
        const step answer = server.on_message(input);
        // Input that does not know the key never draws the offer, and is never offered to.
        must_hold(answer.replies.size() < 2);
        must_hold(honest >= 4 || client.current() != connecting_side::state::choosing);
        must_hold(honest >= 3 || server.current() != listening_side::state::deciding);
        if (ec) {
            break;
        }
    }
    return 0;
}
