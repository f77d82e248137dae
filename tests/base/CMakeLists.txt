millrace_add_test_program(base SOURCES base_test.cpp settings_test.cpp LAYERS base)
target_compile_definitions(test_base PRIVATE SETTINGS_MANUAL="${PROJECT_SOURCE_DIR}/docs/settings.md")
millrace_add_test(base COMMAND test_base)
