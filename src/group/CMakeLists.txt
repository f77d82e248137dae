millrace_add_layer(group SOURCES
  collectives.cpp communicator.cpp group_state.cpp job.cpp launcher.cpp roster.cpp run_launcher.cpp)
