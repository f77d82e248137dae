millrace_add_layer(shm SOURCES channel.cpp chunks.cpp peer_process.cpp reader.cpp shm.cpp)
