millrace_add_layer(base
  SOURCES error.cpp fallbacks.cpp log.cpp names.cpp text.cpp
  LIBRARIES spdlog::spdlog)
