#include "protocol/arrival.hpp"

#include "protocol/connection.hpp"

namespace millrace::detail {

arrival::arrival(connection& from, const wire::envelope& to, std::size_t size) noexcept
    : from_(from), to_(to), size_(size) {
    from_.retain();
}

arrival::pointer arrival::make(connection& from, const wire::envelope& to, std::size_t size,
                               frame_view trailer) {
    auto* block = static_cast<std::byte*>(allocate_block(sizeof(arrival) + trailer.size()));
    copy_bytes(block + sizeof(arrival), trailer.data(), trailer.size());
    return pointer(new (block) arrival(from, to, size));
}

arrival::pointer arrival::eager(connection& from, const wire::envelope& to, frame_view payload) {
    return make(from, to, payload.size(), payload);
}

arrival::pointer arrival::announced(connection& from, const wire::announcement& header,
                                    frame_view place) {
    pointer message = make(from, header.to, header.size, place);
    message->id_ = header.id;
    message->reach_ = header.flags & wire::reach::any;
    message->ready_ = (header.flags & wire::announcement::not_ready) == 0;
    message->unasked_ = (header.flags & wire::announcement::unasked) != 0;
    return message;
}

void arrival::deleter::operator()(arrival* message) const noexcept {
    connection& sender = message->from_;
    const std::size_t bytes = sizeof(arrival) + message->trailer().size();
    if (message->is_eager()) {
        sender.in().on_consumed(message->size_);
    }
    message->~arrival();
    free_block(message, bytes);
    sender.release();
}

frame_view arrival::trailer() const noexcept {
    const std::size_t place = reach_ != 0 ? sizeof(wire::place) : 0;
    return {reinterpret_cast<const std::byte*>(this + 1), is_eager() ? size_ : place};
}

inbound::source arrival::source() const noexcept {
    inbound::source bytes{.id = id_,
                          .size = size_,
                          .ready = ready_,
                          .reach = reach_,
                          .where = {},
                          .unasked = unasked_ && awaited_ && size_ != 0};
    frame_view place = trailer();
    wire::take(place, bytes.where);
    return bytes;
}

match_key arrival::key() const noexcept {
    return key_of(to_, from_.id());
}

status arrival::describe() const noexcept {
    return from_.describe(to_, size_, is_eager() ? protocol::eager : protocol::rendezvous);
}

}  // namespace millrace::detail
