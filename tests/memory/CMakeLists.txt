add_library(test_cache_plugin MODULE plugin.cpp)
millrace_use_internals(test_cache_plugin)
target_link_libraries(test_cache_plugin PRIVATE millrace_base millrace_memory)
# Exporting GCC's unique symbols would keep the plug-in loaded, whatever the library does.
file(CONFIGURE OUTPUT plugin.map CONTENT "{ global: cache_once; local: *; };\n")
target_link_options(test_cache_plugin PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/plugin.map)

add_library(test_page_changes OBJECT page_changes.cpp)
millrace_use_internals(test_page_changes)
target_compile_options(test_page_changes PRIVATE -O0)
target_link_libraries(test_page_changes PRIVATE millrace_test_main)

millrace_add_test_program(cache
  SOURCES device_test.cpp model_test.cpp monitor_test.cpp tiers_test.cpp
  LAYERS base memory cuda
  LIBRARIES millrace_test_memory)
target_compile_definitions(test_cache PRIVATE
  MILLRACE_CACHE_PLUGIN="$<TARGET_FILE:test_cache_plugin>")
add_dependencies(test_cache test_cache_plugin)

# A process for each tag: some are skipped as a whole, and some change the process for good.
foreach(tag plain watch memlock exempt start denied mappings dlclose exit)
  millrace_add_test(memory.${tag} COMMAND test_cache [${tag}])
endforeach()
millrace_add_test(memory.gpu COMMAND test_cache [gpu] LABELS gpu)

# A sanitizer is an allocator itself, and tolerates no other.
if(NOT MILLRACE_SANITIZE)
  set(under_allocators ${CMAKE_CURRENT_SOURCE_DIR}/under_allocators)
endif()

pkg_check_modules(uring QUIET IMPORTED_TARGET liburing>=2.2)
if(uring_FOUND)
  millrace_add_test_program(cache_pins
    SOURCES real_pins_test.cpp
    LAYERS base memory
    LIBRARIES test_page_changes PkgConfig::uring)
  millrace_add_test(memory.pins COMMAND ${under_allocators} $<TARGET_FILE:test_cache_pins>)
else()
  millrace_add_test(memory.pins COMMAND sh -c "echo skipped: liburing is missing && exit 77")
endif()

if(MILLRACE_WITH_RDMA)
  millrace_add_test_program(cache_rdma SOURCES rdma_test.cpp LIBRARIES test_page_changes)
  millrace_add_test(memory.rdma COMMAND test_cache_rdma GUEST --user)
  # The guest is too slow for the sanitizers, so they see these transfers on the double.
  millrace_add_test_program(cache_strict SOURCES $<TARGET_OBJECTS:test_cache_rdma>
                            LIBRARIES test_page_changes millrace_test_strict_verbs)
  millrace_add_test(memory.threads COMMAND test_cache_strict [threads])
  millrace_add_test(memory.rdma.allocators
    COMMAND ${under_allocators} $<TARGET_FILE:test_cache_rdma> [changes] LABELS full GUEST)
  millrace_add_test(memory.rdma.fallback
    COMMAND test_cache_rdma [pair] LABELS full GUEST --pair --memlock 64K)
endif()
