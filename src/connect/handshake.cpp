#include "connect/handshake.hpp"

#include <sodium.h>

#include "base/error.hpp"

namespace millrace::detail::handshake {
namespace {

using purpose = transcript::purpose;

static_assert(sizeof(token) == crypto_auth_hmacsha256_BYTES);
static_assert(sizeof(token) == crypto_hash_sha256_BYTES);

error_code out_of_order() {
    return make_error(error::protocol_violation, "the peer sent a handshake message out of order");
}

error_code different_keys() {
    return make_error(error::wrong_key,
                      "the two sides hold different keys; give both the same MILLRACE_KEY");
}

error_code one_sided_key(bool listener_has_it) {
    return make_error(error::wrong_key,
                      listener_has_it ? "the listener has a key and the connecting side has none"
                                      : "the connecting side has a key and the listener has none",
                      "; give both the same MILLRACE_KEY");
}

}  // namespace

token random_token() {
    // It fails only if its own mutex does, and nothing used here depends on what it selects.
    [[maybe_unused]] static const int ready = sodium_init();
    token drawn;
    randombytes_buf(drawn.data(), drawn.size());
    return drawn;
}

bool same(const token& one, const token& other) noexcept {
    return sodium_memcmp(one.data(), other.data(), one.size()) == 0;
}

// Without a key the same steps run with the empty one, so there is one handshake and not two.
transcript::transcript(std::string_view key) : keyed_(!key.empty()) {
    crypto_hash_sha256(secret_.data(), reinterpret_cast<const unsigned char*>(key.data()),
                       key.size());
}

token transcript::sign(purpose why, transport over) const {
    const std::array<unsigned char, 4> label{wire_version & 0xff, wire_version >> 8,
                                             static_cast<unsigned char>(why),
                                             static_cast<unsigned char>(over)};
    crypto_auth_hmacsha256_state signing;
    crypto_auth_hmacsha256_init(&signing, secret_.data(), secret_.size());
    crypto_auth_hmacsha256_update(&signing, label.data(), label.size());
    for (const token& part : {connector_random, listener_random, nonce}) {
        crypto_auth_hmacsha256_update(&signing, part.data(), part.size());
    }
    token signature;
    crypto_auth_hmacsha256_final(&signing, signature.data());
    return signature;
}

connecting_side::connecting_side(std::string_view key) : transcript_(key) {
    transcript_.connector_random = random_token();
}

bytes connecting_side::first_message() const {
    return encode(hello{transcript_.keyed(), transcript_.connector_random});
}

step connecting_side::on(const auto& /*unexpected*/) {
    return fail(out_of_order());
}

step connecting_side::on_message(bytes_view input) {
    error_code ec;
    const std::optional<message> received = decode(input, ec);
    return received ? std::visit([this](const auto& known) { return on(known); }, *received)
                    : fail(ec);
}

step connecting_side::on(const challenge& received) {
    if (state_ != state::awaiting_challenge) {
        return fail(out_of_order());
    }
    if (received.keyed != transcript_.keyed()) {
        return fail(one_sided_key(received.keyed));
    }
    transcript_.listener_random = received.random;
    state_ = state::awaiting_proof;
    return {{encode(proof{transcript_.sign(purpose::connector_proof)})}, {}};
}

step connecting_side::on(const proof& received) {
    if (state_ != state::awaiting_proof) {
        return fail(out_of_order());
    }
    if (!same(received.signature, transcript_.sign(purpose::listener_proof))) {
        return fail(different_keys());
    }
    state_ = state::awaiting_offer;
    return {};
}

step connecting_side::on(const offer& received) {
    if (state_ != state::awaiting_offer) {
        return fail(out_of_order());
    }
    offer_ = received;
    transcript_.nonce = received.nonce;
    state_ = state::choosing;
    return {};
}

step connecting_side::on(const acceptance& /*received*/) {
    if (state_ != state::awaiting_acceptance) {
        return fail(out_of_order());
    }
    state_ = state::done;
    return {};
}

step connecting_side::on(const refusal& received) {
    if (received.why == refusal::kind::busy && state_ < state::done) {
        state_ = state::turned_away;
        return {};
    }
    if (received.why == refusal::kind::wrong_key && state_ == state::awaiting_proof) {
        return fail(different_keys());
    }
    if (received.why == refusal::kind::unusable_choice && state_ == state::awaiting_acceptance) {
        state_ = state::choosing;
        return {{}, make_error(error::no_transport, "at the listener, ", received.cause)};
    }
    return fail(out_of_order());
}

step connecting_side::fail(const error_code& ec) {
    state_ = state::failed;
    return {{}, ec};
}

bytes connecting_side::ticket_for(transport over) const {
    return encode(ticket{transcript_.sign(purpose::connector_ticket, over)});
}

bool connecting_side::is_listeners_ticket(transport over, bytes_view input) const {
    error_code ignored;
    const std::optional<message> received = decode(input, ignored);
    const ticket* const presented = received ? std::get_if<ticket>(&*received) : nullptr;
    return presented != nullptr &&
           same(presented->signature, transcript_.sign(purpose::listener_ticket, over));
}

bytes connecting_side::choose(const choice& made) {
    state_ = state::awaiting_acceptance;
    return encode(made);
}

listening_side::listening_side(std::string_view key, offer to_make)
    : transcript_(key), offer_(std::move(to_make)) {
    transcript_.listener_random = random_token();
    offer_.nonce = random_token();
}

step listening_side::on(const auto& /*unexpected*/) {
    return fail(out_of_order());
}

step listening_side::on_message(bytes_view input) {
    error_code ec;
    if (const std::optional<message> received = decode(input, ec)) {
        return std::visit([this](const auto& known) { return on(known); }, *received);
    }
    // Any message's header tells the peer which version this side speaks.
    return ec == error::version_mismatch ? fail(ec, {own_challenge()}) : fail(ec);
}

step listening_side::on(const hello& received) {
    if (state_ != state::awaiting_hello) {
        return fail(out_of_order());
    }
    if (received.keyed != transcript_.keyed()) {
        return fail(one_sided_key(transcript_.keyed()), {own_challenge()});
    }
    transcript_.connector_random = received.random;
    state_ = state::awaiting_proof;
    return {{own_challenge()}, {}};
}

// The connecting side proves first, so that a peer without the key gets no signature to guess the
// key from.
step listening_side::on(const proof& received) {
    if (state_ != state::awaiting_proof) {
        return fail(out_of_order());
    }
    if (!same(received.signature, transcript_.sign(purpose::connector_proof))) {
        return fail(different_keys(), {encode(refusal{refusal::kind::wrong_key, {}})});
    }
    const proof own{transcript_.sign(purpose::listener_proof)};
    transcript_.nonce = offer_.nonce;
    state_ = state::awaiting_choice;
    return {{encode(own), encode(offer_)}, {}};
}

step listening_side::on(const choice& received) {
    if (state_ != state::awaiting_choice) {
        return fail(out_of_order());
    }
    const bool offered = offer_.forced == transport::automatic
                             ? received.taken != transport::automatic
                             : received.taken == offer_.forced;
    if (!offered) {
        return fail(make_error(error::protocol_violation,
                               "the peer chose a transport that was not offered"));
    }
    choice_ = received;
    state_ = state::deciding;
    return {};
}

step listening_side::fail(const error_code& ec, std::vector<bytes> replies) {
    state_ = state::failed;
    return {std::move(replies), ec};
}

bytes listening_side::own_challenge() const {
    return encode(challenge{transcript_.keyed(), transcript_.listener_random});
}

std::optional<bytes> listening_side::answer_ticket(transport over, const ticket& presented) const {
    if (state_ != state::awaiting_choice ||
        !same(presented.signature, transcript_.sign(purpose::connector_ticket, over))) {
        return std::nullopt;
    }
    return encode(ticket{transcript_.sign(purpose::listener_ticket, over)});
}

bytes listening_side::accept() {
    state_ = state::done;
    return encode(acceptance{});
}

bytes listening_side::decline(std::string cause) {
    state_ = state::awaiting_choice;
    return encode(refusal{refusal::kind::unusable_choice, std::move(cause)});
}

}  // namespace millrace::detail::handshake
