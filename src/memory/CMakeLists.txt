millrace_add_layer(memory SOURCES device.cpp shared_block.cpp)
