#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <iostream>
#include <millrace/millrace.hpp>

namespace asio = boost::asio;
using asio::use_awaitable;
using namespace std::chrono_literals;

constexpr int greeting = 1;  // A tag: any 64-bit number.

asio::awaitable<void> server(millrace::listener listener) {
    const millrace::endpoint peer = co_await listener.async_accept(use_awaitable);
    std::string text(64, '\0');  // GPU memory would do as well.
    const millrace::status got =
        co_await peer.async_receive(greeting, asio::buffer(text), {.timeout = 30s}, use_awaitable);
    std::cout << text.substr(0, got.size) << " came by " << to_string(got.path) << '\n';
}

asio::awaitable<void> client(millrace::context& ctx, std::string address) {
    const millrace::endpoint peer = co_await ctx.async_connect(address, use_awaitable);
    const std::string text = "hello";
    co_await peer.async_send(greeting, asio::buffer(text), use_awaitable);
}

int main() {
    asio::io_context io;
    millrace::context ctx{io.get_executor()};
    millrace::listener listener = ctx.listen("127.0.0.1:0");
    const auto rethrow = [](const std::exception_ptr& failure) {
        if (failure) {
            std::rethrow_exception(failure);
        }
    };
    asio::co_spawn(io, client(ctx, listener.address()), rethrow);
    asio::co_spawn(io, server(std::move(listener)), rethrow);
    io.run();
}
