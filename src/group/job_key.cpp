// Each rank shares a public key made for this meeting alone. Rank 0 draws the job's key, and shares
// it in one sealed box for each of them.

#include "group/job_key.hpp"

#include <sodium.h>

#include <algorithm>
#include <array>

#include "connect/handshake.hpp"

namespace millrace::detail {
namespace {

using public_key = std::array<unsigned char, crypto_box_PUBLICKEYBYTES>;
using secret_key = std::array<unsigned char, crypto_box_SECRETKEYBYTES>;
using sealed_key = std::array<unsigned char, crypto_box_SEALBYTES + sizeof(handshake::token)>;

/// The card of a rank that needs no key.
constexpr std::string_view has_a_key = "keyed";

std::string to_hex(std::span<const unsigned char> bytes) {
    std::string digits(2 * bytes.size(), '\0');
    sodium_bin2hex(digits.data(), digits.size() + 1, bytes.data(), bytes.size());
    return digits;
}

/// Reads the `index`th of the values that stand side by side in `digits`.
bool from_hex(std::string_view digits, std::size_t index, std::span<unsigned char> bytes) {
    const std::size_t length = 2 * bytes.size();
    return digits.size() >= (index + 1) * length &&
           sodium_hex2bin(bytes.data(), bytes.size(), &digits[index * length], length, nullptr,
                          nullptr, nullptr) == 0;
}

std::string seal_for_each(const handshake::token& key, const std::vector<std::string>& cards,
                          error_code& ec) {
    std::string boxes;
    for (std::size_t each = 0; each < cards.size() && !ec; ++each) {
        public_key theirs{};
        sealed_key box{};
        if (!from_hex(cards[each], 0, theirs) ||
            crypto_box_seal(box.data(), key.data(), key.size(), theirs.data()) != 0) {
            ec = make_error(error::startup_failed, "rank ", each, " sent a malformed public key");
        }
        boxes += to_hex(box);
    }
    return boxes;
}

}  // namespace

std::string agree_on_key(launcher& job, const std::string& given, error_code& ec) {
    if (job.makes_key) {
        return given;
    }
    handshake::token key = handshake::random_token();  // It also readies libsodium.
    public_key own{};
    secret_key secret{};
    crypto_box_keypair(own.data(), secret.data());
    const std::vector<std::string> cards =
        job.share(given.empty() ? to_hex(own) : std::string(has_a_key), ec);
    const auto keyed = std::ranges::find(cards, has_a_key);
    const auto keyless =
        std::ranges::find_if(cards, [](const std::string& card) { return card != has_a_key; });
    if (keyless == cards.end()) {
        return given;
    }
    if (keyed != cards.end()) {
        ec = make_error(error::startup_failed, "rank ", keyed - cards.begin(),
                        " has a key and rank ", keyless - cards.begin(),
                        " has none; give every rank the same MILLRACE_KEY, or none");
        return {};
    }
    const std::string sealed = job.rank == 0 ? seal_for_each(key, cards, ec) : "";
    const std::vector<std::string> boxes = job.share(sealed, ec);
    sealed_key box{};
    if (!ec && (!from_hex(boxes.front(), job.rank, box) ||
                crypto_box_seal_open(key.data(), box.data(), box.size(), own.data(),
                                     secret.data()) != 0)) {
        ec = make_error(error::startup_failed, "rank ", job.rank,
                        " cannot open the key that rank 0 sent it");
    }
    return ec ? "" : to_hex(key);
}

}  // namespace millrace::detail
