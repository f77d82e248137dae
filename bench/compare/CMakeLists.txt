add_executable(millrace-mpi-bench mpi_bench.c)
target_link_libraries(millrace-mpi-bench PRIVATE millrace::mpi)
add_executable(millrace-bare bare.cpp)

foreach(program millrace-mpi-bench millrace-bare)
  millrace_compile_options(${program})
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endforeach()
