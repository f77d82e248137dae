millrace_add_layer(protocol SOURCES
  arrival.cpp buffer_list.cpp connection.cpp device_loans.cpp device_paths.cpp
  engine.cpp fetch.cpp gpu_pairs.cpp inbound.cpp inbox.cpp leftovers.cpp lifetime.cpp local_loan.cpp
  match_queues.cpp matcher.cpp operation.cpp outbound.cpp outbound_grants.cpp
  outbox.cpp receive_window.cpp staging.cpp stall_watch.cpp transfer.cpp)
