# Not a test: scripts/compare_answers.py runs it.
add_executable(draw_scenarios EXCLUDE_FROM_ALL draw_scenarios.cpp)
target_include_directories(draw_scenarios PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(draw_scenarios PRIVATE rankcast_lowering rankcast_warnings)
set_target_properties(draw_scenarios PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
