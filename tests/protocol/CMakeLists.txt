# Optimised, unlike a test's own files, so that a million seeds take minutes.
add_library(millrace_test_simulation STATIC hostile_peer.cpp simulated_link.cpp simulated_accesses.cpp simulation.cpp)
millrace_use_internals(millrace_test_simulation)
target_include_directories(millrace_test_simulation PRIVATE ${PROJECT_SOURCE_DIR}/tests)

millrace_add_test_program(protocol SOURCES bad_frames_test.cpp simulation_test.cpp
                          LAYERS base memory mover protocol LIBRARIES millrace_test_simulation)
millrace_add_test(protocol COMMAND test_protocol)
millrace_add_test(protocol_planted_faults LABELS full
                  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/plant_faults ${PROJECT_BINARY_DIR})
millrace_add_test(protocol_many_seeds COMMAND test_protocol LABELS full
                  ENVIRONMENT SIMULATION_SEEDS=50000)
