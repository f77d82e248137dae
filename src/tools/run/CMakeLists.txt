add_executable(millrace-run
  command_line.cpp cores.cpp main.cpp meeting.cpp processes.cpp relay.cpp supervisor.cpp)
millrace_use_internals(millrace-run)
target_compile_definitions(millrace-run PRIVATE MILLRACE_RUN_VERSION="${PROJECT_VERSION}")
millrace_install(millrace-run)
