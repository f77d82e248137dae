# The simulated device and `test_memory`. A program that links this needs the layers base and memory,
# and cuda too if it uses `test_memory` or `device_substitution`.
add_library(millrace_test_memory STATIC device_substitution.cpp simulated_device.cpp test_memory.cpp)
millrace_use_internals(millrace_test_memory)
set_target_properties(millrace_test_memory PROPERTIES UNITY_BUILD OFF)
target_include_directories(millrace_test_memory PUBLIC ${PROJECT_SOURCE_DIR}/tests)
set(cuda_device _ZN8millrace6detail11cuda_deviceEv)
set_source_files_properties(device_substitution.cpp PROPERTIES
  COMPILE_DEFINITIONS MILLRACE_CUDA_DEVICE_SYMBOL="${cuda_device}")
target_link_options(millrace_test_memory INTERFACE LINKER:--wrap=${cuda_device})
if(MILLRACE_WITH_CUDA)
  target_sources(millrace_test_memory PRIVATE gpu_memory.cpp)
  target_compile_definitions(millrace_test_memory PRIVATE MILLRACE_TEST_WITH_CUDA)
  target_link_libraries(millrace_test_memory PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
endif()

# The same, and `ibv_reg_mr` accepts the simulated device's memory.
if(MILLRACE_WITH_RDMA)
  add_library(millrace_test_peermem STATIC simulated_peermem.cpp)
  millrace_use_internals(millrace_test_peermem)
  target_link_libraries(millrace_test_peermem PUBLIC millrace_test_memory PkgConfig::millrace_rdma)
  target_link_options(millrace_test_peermem INTERFACE
    LINKER:--wrap=ibv_reg_mr LINKER:--wrap=ibv_reg_mr_iova2)
endif()
