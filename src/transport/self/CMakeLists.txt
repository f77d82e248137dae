millrace_add_layer(self SOURCES self.cpp)
