millrace_add_test_program(api
  SOURCES corners.cpp discards.cpp tokens.cpp handlers.cpp handles.cpp progress.cpp logging.cpp
          allocation_count.cpp first_hour.cpp
  LIBRARIES millrace_test_rig)
millrace_add_test(api.shm COMMAND test_api ENVIRONMENT TEST_TRANSPORT=shm)
millrace_add_test(api.tcp COMMAND test_api ENVIRONMENT TEST_TRANSPORT=tcp)
millrace_add_test(wrong_handler COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/wrong_handler_test
                  ${CMAKE_CXX_COMPILER} ${PROJECT_SOURCE_DIR}/include ${PROJECT_BINARY_DIR}/include
                  ${Boost_INCLUDE_DIRS})
millrace_add_test(api.rdma COMMAND test_api LABELS full GUEST
                  ENVIRONMENT TEST_TRANSPORT=rdma TEST_SCALE=20)
