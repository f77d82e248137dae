# What the comparison's programs use too.
add_library(millrace_bench_common STATIC binding.cpp chart.cpp text.cpp)
millrace_compile_options(millrace_bench_common)
target_include_directories(millrace_bench_common INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(millrace_bench_common PRIVATE millrace_cores)

# The parts that need no connection, which the unit tests link too.
add_library(millrace_bench_parts OBJECT
  columns.cpp command_line.cpp json.cpp layout.cpp pattern.cpp plan.cpp plot.cpp printer.cpp
  quantity.cpp samples.cpp)
millrace_compile_options(millrace_bench_parts)
target_compile_definitions(millrace_bench_parts PRIVATE MILLRACE_BENCH_VERSION="${PROJECT_VERSION}")
target_include_directories(millrace_bench_parts PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(millrace_bench_parts
  PUBLIC millrace_bench_common PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
# These are never timed, and optimising their libraries would double the time to build the program.
set_source_files_properties(chart.cpp columns.cpp command_line.cpp json.cpp plot.cpp
  PROPERTIES COMPILE_OPTIONS -O0)

add_executable(millrace-bench
  asio_drivers.cpp control.cpp flow.cpp main.cpp other_work.cpp plain_copy.cpp progress.cpp
  region.cpp request_driver.cpp rounds.cpp second_process.cpp session.cpp side.cpp)
millrace_compile_options(millrace-bench)
target_link_libraries(millrace-bench PRIVATE millrace_bench_parts millrace::millrace)
set_target_properties(millrace-bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

if(MILLRACE_WITH_CUDA)
  # The static runtime loads the driver at the first call, so the program runs without one too.
  target_sources(millrace-bench PRIVATE gpu_cuda.cpp)
  target_link_libraries(millrace-bench PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
else()
  target_sources(millrace-bench PRIVATE gpu_absent.cpp)
endif()

add_subdirectory(micro)
add_subdirectory(compare)
