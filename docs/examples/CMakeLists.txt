# The tests build and run these. In a project of your own, each needs only millrace::millrace.

# millrace_add_example(NAME [LAUNCHER word...] [LIBRARIES library...] [LABELS label...])
function(millrace_add_example name)
  cmake_parse_arguments(PARSE_ARGV 1 example "" "" "LAUNCHER;LIBRARIES;LABELS")
  add_executable(example_${name} ${name}.cpp)
  millrace_compile_options(example_${name})
  # Asio compiles several times faster unoptimised.
  target_compile_options(example_${name} PRIVATE -O0)
  target_link_libraries(example_${name} PRIVATE millrace::millrace ${example_LIBRARIES})
  millrace_add_test(example.${name}
    COMMAND ${example_LAUNCHER} $<TARGET_FILE:example_${name}> LABELS ${example_LABELS})
endfunction()

millrace_add_example(hello)
set_tests_properties(example.hello PROPERTIES PASS_REGULAR_EXPRESSION "^hello came by [a-z]+/eager\n$")
millrace_add_example(request_reply)

if(MILLRACE_WITH_CUDA)
  millrace_add_example(gpu_pipeline LIBRARIES CUDA::cudart_static LABELS gpu)
  millrace_add_example(kv_cache LIBRARIES CUDA::cudart_static LABELS gpu)
endif()
