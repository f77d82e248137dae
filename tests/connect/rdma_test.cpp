#include "rig.hpp"
#include "support/catch.hpp"

using namespace millrace;
using namespace millrace::test;

TEST_CASE_METHOD(rig, "with an RDMA device, shared memory still comes first") {
    CHECK(connect(listen()) == transport::shm);
}

TEST_CASE_METHOD(rig, "a listener on loopback offers the RDMA device's address") {
    server.limits.key = client.limits.key = "sesame";
    hosts_apart = true;
    CHECK(connect(listen()) == transport::rdma);
    CHECK(client.noted("another host"));
}

TEST_CASE_METHOD(rig, "either side's setting forces RDMA") {
    (GENERATE(true, false) ? server : client).limits.transport = transport::rdma;
    CHECK(connect(listen()) == transport::rdma);
}

TEST_CASE_METHOD(rig, "an rdma address connects through rdma_cm alone") {
    const std::string address = listen(GENERATE("rdma://:0", "rdma://0.0.0.0:0"));
    CHECK(address.starts_with("rdma://"));
    CHECK(connect(address) == transport::rdma);
    CHECK(connected.remote_address == address);
    CHECK(refused(address.substr(7), error::connection_failed, "nobody listens"));
    listener.reset();
    CHECK((try_connect(address) == error::connection_failed));
}

TEST_CASE_METHOD(rig, "a connect that rdma_cm rejects can wait for a listener") {
    const std::string address = listen("rdma://:0");
    listener.reset();
    client.limits.wait_for_listener = true;
    client.limits.connect_timeout = std::chrono::seconds(5);
    CHECK(refused(address, error::connection_failed, "nobody listened there for 5 s"));
}

TEST_CASE_METHOD(rig, "a wrong key is refused over rdma_cm, and the next client gets in") {
    server.limits.key = "sesame";
    const std::string address = listen("rdma://:0");
    CHECK(refused(address, error::wrong_key, "the listener has a key"));
    client.limits.key = "barley";
    CHECK(refused(address, error::wrong_key, "different keys"));
    client.limits.key = "sesame";
    CHECK(connect(address) == transport::rdma);
}
