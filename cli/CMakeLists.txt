find_path(JANSSON_INCLUDE_DIR jansson.h REQUIRED)
# The static library first, so that the command can be copied to a machine without Jansson.
find_library(JANSSON_LIBRARY NAMES libjansson.a jansson REQUIRED)

file(GLOB cli_sources CONFIGURE_DEPENDS *.c)
add_executable(spillway_cli ${cli_sources})
set_target_properties(spillway_cli PROPERTIES OUTPUT_NAME spillway)
target_include_directories(spillway_cli SYSTEM PRIVATE ${JANSSON_INCLUDE_DIR})
target_link_libraries(spillway_cli PRIVATE spillway ${JANSSON_LIBRARY} m)
