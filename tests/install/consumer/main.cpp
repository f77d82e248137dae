// A stranger's program. Its handlers and error categories cross the library's boundary, which is
// where hidden symbols would break a shared build.
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <exception>
#include <iostream>
#include <millrace/millrace.hpp>
#include <string>

namespace asio = boost::asio;
using asio::use_awaitable;

namespace {

asio::awaitable<void> send_to_self(const millrace::context& ctx) {
    const millrace::listener listener = ctx.listen("127.0.0.1:0");
    const std::string address = listener.address();
    const millrace::endpoint client = co_await ctx.async_connect(address, use_awaitable);
    const millrace::endpoint server = co_await listener.async_accept(use_awaitable);

    const std::string sent = "through the millrace";
    std::string room(sent.size(), '?');
    co_await client.async_send(7, asio::buffer(sent), use_awaitable);
    co_await server.async_receive(7, asio::buffer(room), use_awaitable);

    client.send(8, asio::buffer(sent));
    boost::system::error_code ec;
    server.receive(8, asio::buffer(room, 1), ec);
    std::cout << room << (ec == millrace::error::truncated ? ", then truncated" : "") << '\n';
}

}  // namespace

int main() {
    asio::io_context io;
    const millrace::context ctx{io.get_executor()};
    asio::co_spawn(io, send_to_self(ctx), [](const std::exception_ptr& failure) {
        if (failure) {
            std::rethrow_exception(failure);
        }
    });
    io.run();
}
