millrace_add_test_program(faults
  SOURCES peers.cpp aborts.cpp overload.cpp resources.cpp two_hosts.cpp
  LIBRARIES millrace_test_rig)
add_dependencies(test_faults test_launch)

foreach(link shm tcp)
  millrace_add_test(faults.${link} COMMAND test_faults
                    ENVIRONMENT TEST_TRANSPORT=${link} TEST_SCALE=10)
  millrace_add_test(faults.${link}.full COMMAND test_faults ~[.],[ten-million] LABELS full
                    ENVIRONMENT TEST_TRANSPORT=${link} TIMEOUT 3600)
endforeach()
millrace_add_test(faults.tcp.cut_link COMMAND test_faults [cut] ENVIRONMENT TEST_TRANSPORT=tcp)
millrace_add_test(faults.shm.container LABELS full
  COMMAND test_launch --deny-userfaultfd --deny-process-vm $<TARGET_FILE:test_faults>
  ENVIRONMENT TEST_TRANSPORT=shm TEST_SCALE=10)
millrace_add_test(faults.rdma COMMAND test_faults LABELS full GUEST
                  ENVIRONMENT TEST_TRANSPORT=rdma TEST_SCALE=3 TIMEOUT 3600)
millrace_add_test(faults.rdma.kills COMMAND test_faults [kills] LABELS full GUEST
                  ENVIRONMENT TEST_TRANSPORT=rdma TIMEOUT 3600)
foreach(link rdma tcp)
  millrace_add_test(faults.${link}.lossy COMMAND test_faults [lossy] LABELS full
                    GUEST --pair --netem "loss 1% delay 1ms" ENVIRONMENT TEST_TRANSPORT=${link})
  millrace_add_test(faults.${link}.link_down COMMAND test_faults [link-down] LABELS full
                    GUEST --pair ENVIRONMENT TEST_TRANSPORT=${link})
endforeach()
