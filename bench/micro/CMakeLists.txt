add_executable(millrace-cache-bench cache_bench.cpp)
millrace_use_internals(millrace-cache-bench)
target_link_libraries(millrace-cache-bench PRIVATE millrace_base millrace_memory)

add_executable(millrace-interference-bench interference_bench.cpp)
millrace_compile_options(millrace-interference-bench)
target_link_libraries(millrace-interference-bench PRIVATE millrace::millrace)

set_target_properties(millrace-cache-bench millrace-interference-bench PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
