# What tests/behaviour, tests/api and tests/faults share.
add_library(millrace_test_rig STATIC pattern.cpp rig.cpp process.cpp)
millrace_use_internals(millrace_test_rig)
target_include_directories(millrace_test_rig PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(millrace_test_rig PRIVATE Catch2::Catch2)
# Every byte of every message passes through pattern.cpp, so that one stays optimised.
set_source_files_properties(rig.cpp process.cpp PROPERTIES COMPILE_OPTIONS -O0)

add_executable(test_launch launch.cpp)
millrace_compile_options(test_launch)
set_target_properties(test_launch PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
