millrace_add_layer(progress SOURCES
  driver.cpp engine_lock.cpp event_set.cpp progress_thread.cpp waiting.cpp)
