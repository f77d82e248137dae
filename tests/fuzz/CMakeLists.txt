option(MILLRACE_FUZZ "Build the libFuzzer targets, which needs Clang" OFF)
set(MILLRACE_FUZZ_SECONDS 20 CACHE STRING "How long CTest runs each fuzzer")
if(NOT MILLRACE_FUZZ)
  return()
endif()
if(NOT CMAKE_CXX_COMPILER_ID MATCHES Clang)
  message(FATAL_ERROR "MILLRACE_FUZZ needs Clang: configure with -DCMAKE_CXX_COMPILER=clang++")
endif()

add_custom_target(fuzzers)
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -g)

add_library(millrace_fuzz_base OBJECT)
get_target_property(base_sources millrace_base SOURCES)
list(TRANSFORM base_sources PREPEND ${PROJECT_SOURCE_DIR}/src/base/)
target_sources(millrace_fuzz_base PRIVATE ${base_sources})
millrace_use_internals(millrace_fuzz_base)
target_compile_options(millrace_fuzz_base PUBLIC ${sanitizers} -UNDEBUG)
target_link_options(millrace_fuzz_base PUBLIC ${sanitizers})
target_link_libraries(millrace_fuzz_base PUBLIC spdlog::spdlog)

# millrace_add_fuzzer(NAME [SOURCES file...] [LIBRARIES library...])
#
# The program fuzz_NAME, from NAME.cpp, the base layer and the named files of src/, all compiled
# again under the sanitizers. Its test has the label `fuzz`.
function(millrace_add_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 fuzzer "" "" "SOURCES;LIBRARIES")
  list(TRANSFORM fuzzer_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/src/)
  add_executable(fuzz_${name} ${name}.cpp ${fuzzer_SOURCES})
  millrace_use_internals(fuzz_${name})
  target_link_libraries(fuzz_${name} PRIVATE millrace_fuzz_base ${fuzzer_LIBRARIES})
  add_dependencies(fuzzers fuzz_${name})
  math(EXPR limit "${MILLRACE_FUZZ_SECONDS} + 120")
  millrace_add_test(fuzz_${name} COMMAND fuzz_${name} -max_total_time=${MILLRACE_FUZZ_SECONDS}
                    LABELS fuzz TIMEOUT ${limit})
endfunction()

millrace_add_fuzzer(address SOURCES connect/address.cpp)
millrace_add_fuzzer(handshake SOURCES connect/address.cpp connect/handshake.cpp connect/messages.cpp
                    LIBRARIES PkgConfig::millrace_sodium)
millrace_add_fuzzer(ring)

set(engine ../tests/protocol/hostile_peer.cpp ../tests/protocol/simulated_link.cpp)
foreach(layer memory mover protocol)
  get_target_property(files millrace_${layer} SOURCES)
  list(TRANSFORM files PREPEND ${layer}/)
  list(APPEND engine ${files})
endforeach()
millrace_add_fuzzer(frames SOURCES ${engine} LIBRARIES ${CMAKE_DL_LIBS})
target_include_directories(fuzz_frames PRIVATE ${PROJECT_SOURCE_DIR}/tests)
