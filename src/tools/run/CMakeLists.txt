# The benchmarks place their processes by this too. It needs nothing of the library.
add_library(millrace_cores STATIC cores.cpp)
millrace_compile_options(millrace_cores)
target_include_directories(millrace_cores INTERFACE ${PROJECT_SOURCE_DIR}/src/tools)

add_executable(millrace-run
  command_line.cpp main.cpp meeting.cpp processes.cpp relay.cpp supervisor.cpp)
millrace_use_internals(millrace-run)
target_link_libraries(millrace-run PRIVATE millrace_cores)
target_compile_definitions(millrace-run PRIVATE MILLRACE_RUN_VERSION="${PROJECT_VERSION}")
millrace_install(millrace-run)
