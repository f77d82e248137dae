millrace_add_layer(tcp SOURCES tcp.cpp)
