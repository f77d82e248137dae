millrace_add_layer(protocol SOURCES
  arrival.cpp completion_queue.cpp connection.cpp engine.cpp inbox.cpp leftovers.cpp matcher.cpp outbox.cpp
  pending_receive.cpp pending_send.cpp posted_receives.cpp receive_window.cpp stall_watch.cpp
  unmatched_messages.cpp)
