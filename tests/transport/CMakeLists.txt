millrace_add_test_program(links SOURCES links.cpp shm.cpp LAYERS base memory shm tcp)
millrace_add_test(links COMMAND test_links)
millrace_add_test(links.stopped_writer COMMAND test_links [stopped-writer])
