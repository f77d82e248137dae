millrace_add_layer(shm SOURCES control_socket.cpp chunks.cpp peer_process.cpp reader.cpp shm.cpp)
