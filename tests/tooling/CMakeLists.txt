millrace_add_test(layering_check COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/layering_test)
if(MILLRACE_WITH_RDMA)
  millrace_add_test(guest_itself COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/guest_test LABELS guest full)
endif()
