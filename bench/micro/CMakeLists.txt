add_executable(millrace-cache-bench cache_bench.cpp)
millrace_use_internals(millrace-cache-bench)
target_link_libraries(millrace-cache-bench PRIVATE millrace_base millrace_memory)
set_target_properties(millrace-cache-bench PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
