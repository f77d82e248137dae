millrace_add_layer(progress SOURCES driver.cpp event_set.cpp progress_thread.cpp spin_policy.cpp)
