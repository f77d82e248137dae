# What every `device` promises, on the simulated one and on CUDA.
millrace_add_test_program(device
  SOURCES device_test.cpp
  LAYERS base memory cuda
  LIBRARIES millrace_test_memory)
millrace_add_test(cuda.simulated_device COMMAND test_device [device])
millrace_add_test(cuda.device COMMAND test_device [device]
  LABELS gpu ENVIRONMENT MILLRACE_TEST_DEVICE=cuda)

if(MILLRACE_WITH_CUDA)
  target_sources(test_device PRIVATE driver_test.cpp)
  target_link_libraries(test_device PRIVATE CUDA::cudart_static)
  # Each of these needs a process of its own.
  foreach(part driver first_use reset exit)
    millrace_add_test(cuda.${part} COMMAND test_device [${part}]
      LABELS gpu ENVIRONMENT MILLRACE_TEST_DEVICE=cuda)
  endforeach()
endif()
