millrace_add_layer(mover SOURCES
  buffer_list.cpp fetch.cpp fetch_queue.cpp gpu_pairs.cpp gpu_step.cpp inbound.cpp ipc_exporter.cpp
  ipc_mappings.cpp lane.cpp local_access.cpp locator.cpp mover.cpp nic_grant.cpp outbound.cpp
  remote_copy.cpp staging_pool.cpp supply_queue.cpp transfer.cpp)
