millrace_add_test_program(progress SOURCES driver_test.cpp policy_test.cpp
                          LIBRARIES millrace_test_rig)
millrace_add_test(progress COMMAND test_progress)
