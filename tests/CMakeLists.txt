add_library(millrace_test_main OBJECT support/main.cpp)
millrace_compile_options(millrace_test_main)
target_compile_options(millrace_test_main PRIVATE -O0)
target_link_libraries(millrace_test_main PUBLIC Catch2::Catch2)
target_include_directories(millrace_test_main PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})

# millrace_add_test_program(NAME SOURCES file... [LAYERS layer...] [LIBRARIES library...])
#
# A Catch2 program, test_NAME, over the named layers or, with none named, over all of them.
function(millrace_add_test_program name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" "SOURCES;LAYERS;LIBRARIES")
  list(TRANSFORM test_LAYERS PREPEND millrace_)
  if(NOT test_LAYERS)
    get_property(test_LAYERS GLOBAL PROPERTY millrace_layers)
  endif()
  add_executable(test_${name} ${test_SOURCES})
  millrace_use_internals(test_${name})
  # Catch2 and Asio compile several times faster unoptimised, and the library is still optimised.
  target_compile_options(test_${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
  target_link_libraries(test_${name} PRIVATE millrace_test_main ${test_LAYERS} ${test_LIBRARIES})
  set_target_properties(test_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endfunction()

# millrace_add_test(NAME COMMAND word... [LABELS label...] [ENVIRONMENT name=value...] [TIMEOUT s])
#
# Labels: `guest` runs inside the Soft-RoCE guest, `gpu` needs a GPU, and `full` runs only under
# `./dev test --full`. Exit status 77 reports a skip.
function(millrace_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "TIMEOUT" "COMMAND;LABELS;ENVIRONMENT")
  if(NOT test_TIMEOUT)
    set(test_TIMEOUT 600)
  endif()
  add_test(NAME ${name} COMMAND ${test_COMMAND})
  set_tests_properties(${name} PROPERTIES
    LABELS "${test_LABELS}" ENVIRONMENT "${test_ENVIRONMENT}" TIMEOUT ${test_TIMEOUT}
    SKIP_RETURN_CODE 77)
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt transport/*/CMakeLists.txt)
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
