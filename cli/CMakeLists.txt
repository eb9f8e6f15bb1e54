find_path(JANSSON_INCLUDE_DIR jansson.h REQUIRED)
# The static library first, so that the command can be copied to a machine without Jansson.
find_library(JANSSON_LIBRARY NAMES libjansson.a jansson REQUIRED)

# Only the headers: elfutils is opened at run time, and call sites lack their lines without it.
find_path(ELFUTILS_INCLUDE_DIR elfutils/libdwfl.h REQUIRED)

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS *.c)
add_executable(spillway_cli ${cli_sources} ../layer/replay/capture.c)
set_target_properties(spillway_cli PROPERTIES OUTPUT_NAME spillway)
target_include_directories(spillway_cli SYSTEM PRIVATE ${JANSSON_INCLUDE_DIR} ${ELFUTILS_INCLUDE_DIR})
target_include_directories(spillway_cli PRIVATE . ../layer ../mpi)
target_link_libraries(spillway_cli PRIVATE spillway ${JANSSON_LIBRARY} ${CMAKE_DL_LIBS} m)
set_source_files_properties(../layer/replay/capture.c PROPERTIES
                            INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/src)
