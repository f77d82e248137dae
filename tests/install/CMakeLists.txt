foreach(way static_prefix debian_package fetch_content)
  millrace_add_test(install_${way}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/consume ${way} LABELS full TIMEOUT 1800)
endforeach()

millrace_add_test(reference_builds_without_warnings
  COMMAND ${CMAKE_COMMAND} -E chdir ${PROJECT_SOURCE_DIR} doxygen docs/Doxyfile LABELS full)
