millrace_add_layer(base
  SOURCES blocks.cpp error.cpp fallbacks.cpp log.cpp names.cpp settings.cpp text.cpp
  LIBRARIES spdlog::spdlog)
