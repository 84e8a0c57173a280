file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/main.cpp)
rankcast_component(cli USES report SOURCES ${sources} LIBRARIES CLI11::CLI11)
# Optimising CLI11 takes longer than all its runs together.
set_property(SOURCE parse_flags.cpp PROPERTY COMPILE_OPTIONS -O0)

add_executable(rankcast main.cpp)
target_link_libraries(rankcast PRIVATE rankcast_cli rankcast_warnings)
add_dependencies(rankcast rankcast_null_cuda)
install(TARGETS rankcast)
