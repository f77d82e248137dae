if(NOT TARGET millrace-info)
  return()
endif()

millrace_add_test_program(info
  SOURCES machine_test.cpp info_test.cpp
  LAYERS base
  LIBRARIES millrace_info_parts nlohmann_json::nlohmann_json)
add_dependencies(test_info millrace-info test_launch)

set(programs TEST_INFO=$<TARGET_FILE:millrace-info> TEST_LAUNCH=$<TARGET_FILE:test_launch>)
millrace_add_test(info COMMAND test_info ENVIRONMENT ${programs})
millrace_add_test(info.rdma COMMAND test_info [.rdma] ENVIRONMENT ${programs} LABELS full
                  GUEST --memlock 8M)
if(MILLRACE_WITH_CUDA)
  millrace_add_test(info.gpu COMMAND test_info [.gpu] ENVIRONMENT ${programs} LABELS gpu)
endif()
