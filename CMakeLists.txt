cmake_minimum_required(VERSION 3.22)
project(millrace VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "Asynchronous tagged messages between processes, in host or GPU memory")

option(MILLRACE_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(MILLRACE_BUILD_PROGRAMS "Build millrace-bench and the other programs" ${PROJECT_IS_TOP_LEVEL})
option(MILLRACE_WARNINGS_AS_ERRORS "Fail the build on a warning" OFF)

include(third_party/dependencies.cmake)
include(cmake/targets.cmake)
if(PROJECT_IS_TOP_LEVEL)
  include(cmake/development.cmake)
endif()

add_subdirectory(src)
if(MILLRACE_BUILD_PROGRAMS AND EXISTS ${PROJECT_SOURCE_DIR}/bench/CMakeLists.txt)
  add_subdirectory(bench)
endif()
if(MILLRACE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
