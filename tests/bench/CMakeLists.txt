if(NOT TARGET millrace-bench)
  return()
endif()

# Over the library as a user links it, because the benchmark sees no more.
add_executable(test_bench input_test.cpp output_test.cpp program.cpp program_test.cpp)
millrace_compile_options(test_bench)
target_compile_options(test_bench PRIVATE -O0)
target_include_directories(test_bench PRIVATE ${PROJECT_SOURCE_DIR}/bench)
target_link_libraries(test_bench PRIVATE
  millrace_test_main millrace_bench_parts millrace::millrace nlohmann_json::nlohmann_json)
set_target_properties(test_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(test_bench millrace-bench)

millrace_add_test(bench COMMAND test_bench)
millrace_add_test(bench_rdma GUEST COMMAND test_bench [.rdma])
if(MILLRACE_WITH_CUDA)
  millrace_add_test(bench_gpu LABELS gpu COMMAND test_bench [.gpu])
endif()
