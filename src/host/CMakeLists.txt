millrace_add_layer(host SOURCES interfaces.cpp)
