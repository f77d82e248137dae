millrace_add_layer(api SOURCES
  connect.cpp context.cpp core.cpp endpoint.cpp executor_link.cpp handler_registry.cpp listener.cpp message.cpp
  process_exit.cpp requests.cpp)
