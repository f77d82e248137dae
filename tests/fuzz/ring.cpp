#include "transport/shm/ring.hpp"

#include <algorithm>
#include <cstring>
#include <memory>

#include "fuzz.hpp"

// A peer scribbles on the shared memory between honest writes and reads. Every frame that the
// reader yields, and all room that the writer offers, must still lie inside the ring.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    using namespace millrace::detail;
    using millrace::test::must_hold;
    const auto writing = std::make_unique<shm::side>();
    const auto reading = std::make_unique<shm::side>();
    shm::ring_writer writer(*writing, *reading);
    shm::ring_reader reader(*reading, *writing);
    const auto ring = std::as_bytes(std::span(writing->ring));
    const auto inside = [&](const std::byte* frame, std::size_t length) {
        return frame >= ring.data() && frame + length <= ring.data() + ring.size();
    };
    bool honest = true;
    for (; size >= 9; data += 9, size -= 9) {
        std::uint64_t word = 0;
        std::memcpy(&word, data + 1, sizeof word);
        const unsigned action = data[0] % 8;
        if (const std::size_t length = word % shm::max_frame + 1; action < 3) {
            if (writer.has_room(length)) {
                must_hold(inside(writer.room(), length));
                for (std::size_t done = 0; done + sizeof word <= length; done += 56) {
                    std::memcpy(writer.room() + done, &word, sizeof word);
                }
                writer.commit(length);
            }
        } else if (action < 6) {
            const frame_view frame = reader.peek();
            must_hold(!honest || frame.empty() == (reader.position() == writer.position()));
            if (!frame.empty()) {
                must_hold(inside(frame.data(), frame.size()));
                reader.pop(frame);
            }
        } else if (honest = false; action == 6) {
            shm::word_at(*writing, reader.position()) = word;
        } else {
            reading->consumed = word;
        }
        must_hold(!honest || (!reader.corrupt() && !writer.corrupt()));
    }
    return 0;
}
