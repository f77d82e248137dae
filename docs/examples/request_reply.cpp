// A server that upper-cases texts for many clients at once, and those clients.
//
// A reply carries its request's tag, so one that comes late is never taken for another's. Neither
// side waits for the other without a time limit, and one client's failure touches no other.

#include <algorithm>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <cctype>
#include <iostream>
#include <millrace/millrace.hpp>

namespace {

namespace asio = boost::asio;
using asio::use_awaitable;
using namespace std::chrono_literals;

constexpr int clients = 16;
constexpr int requests_each = 10;
constexpr std::size_t longest_request = 1 << 20;
constexpr auto patience = 60s;

void rethrow(const std::exception_ptr& failure) {
    if (failure) {
        std::rethrow_exception(failure);
    }
}

asio::awaitable<void> serve(millrace::endpoint client) {
    try {
        for (;;) {
            // A probe gives the size before any memory is spent on the message.
            millrace::message request = co_await client.async_probe(
                millrace::any_tag, {.timeout = patience}, use_awaitable);
            if (request.size() > longest_request) {
                continue;  // Destroying the message discards it.
            }
            std::string text(request.size(), '\0');
            co_await request.async_receive(asio::buffer(text), use_awaitable);
            std::ranges::transform(text, text.begin(), [](unsigned char letter) {
                return static_cast<char>(std::toupper(letter));
            });
            co_await client.async_send(request.tag(), asio::buffer(text), {.timeout = patience},
                                       use_awaitable);
        }
    } catch (const boost::system::system_error& failure) {
        if (failure.code() != millrace::error::peer_closed) {
            std::cerr << client.remote_address() << ": " << failure.code().message() << '\n';
        }
    }
}

asio::awaitable<void> accept_until_closed(const millrace::listener& listener) {
    for (;;) {
        millrace::error_code ec;
        millrace::endpoint client =
            co_await listener.async_accept(asio::redirect_error(use_awaitable, ec));
        if (ec) {
            co_return;
        }
        asio::co_spawn(listener.get_executor(), serve(std::move(client)), rethrow);
    }
}

/// The reply, or nothing if it does not come in time. The connection outlives a timeout.
asio::awaitable<std::optional<std::string>> call(millrace::endpoint server, std::uint64_t id,
                                                 std::string text,
                                                 std::chrono::milliseconds limit) {
    co_await server.async_send(id, asio::buffer(text), {.timeout = patience}, use_awaitable);
    millrace::error_code ec;
    co_await server.async_receive(id, asio::buffer(text), {.timeout = limit},
                                  asio::redirect_error(use_awaitable, ec));
    if (ec == asio::error::timed_out) {
        server.discard(id);  // Otherwise a late reply would take up the endpoint's room for good.
        co_return std::nullopt;
    }
    if (ec) {
        throw boost::system::system_error(ec);
    }
    co_return text;
}

asio::awaitable<void> run_client(millrace::context& ctx, std::string address, int& right) {
    const millrace::endpoint server = co_await ctx.async_connect(address, use_awaitable);

    // This one is too long, so the server never answers it.
    const auto ignored = co_await call(server, 0, std::string(longest_request + 1, 'x'), 50ms);
    right += ignored ? 0 : 1;

    for (int id = 1; id < requests_each; ++id) {
        const std::size_t size = std::size_t{1} << (2 * id);
        const auto reply = co_await call(server, id, std::string(size, 'x'), patience);
        right += reply == std::string(size, 'X') ? 1 : 0;
    }
    co_await server.async_close(use_awaitable);
}

}  // namespace

int main() try {
    asio::io_context io;
    millrace::context ctx{io.get_executor()};
    millrace::listener listener = ctx.listen("127.0.0.1:0");
    asio::co_spawn(io, accept_until_closed(listener), rethrow);

    int right = 0;
    int running = clients;
    for (int count = 0; count < clients; ++count) {
        asio::co_spawn(io, run_client(ctx, listener.address(), right),
                       [&](const std::exception_ptr& failure) {
                           rethrow(failure);
                           if (--running == 0) {
                               listener.close();
                           }
                       });
    }
    io.run();
    std::cout << right << " of " << clients * requests_each << " calls ended as they should\n";
    return right == clients * requests_each ? 0 : 1;
} catch (const std::exception& failure) {
    std::cerr << failure.what() << '\n';
    return 1;
}
