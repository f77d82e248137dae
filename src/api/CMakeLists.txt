millrace_add_layer(api SOURCES
  connect.cpp context.cpp core.cpp endpoint.cpp executor_link.cpp handler_registry.cpp listener.cpp message.cpp
  one_sided.cpp process_exit.cpp requests.cpp
  LIBRARIES PkgConfig::millrace_sodium)
