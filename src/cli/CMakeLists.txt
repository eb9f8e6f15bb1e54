file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS *.c)
add_executable(spillway_cli ${cli_sources}
                            ${PROJECT_SOURCE_DIR}/src/interpose/check/replay/capture.c
                            ${PROJECT_SOURCE_DIR}/src/interpose/check/causes.c)
set_target_properties(spillway_cli PROPERTIES OUTPUT_NAME spillway)
target_include_directories(spillway_cli SYSTEM PRIVATE ${JANSSON_INCLUDE_DIR})
target_link_libraries(spillway_cli PRIVATE spillway spillway_base ${JANSSON_LIBRARY})

# Only the headers: elfutils is opened at run time.
find_usable(ELFUTILS HEADER elfutils/libdwfl.h PRELUDE "#include <dwarf.h>" USE "return 0;")
if(ELFUTILS_FOUND)
  target_include_directories(spillway_cli SYSTEM PRIVATE ${ELFUTILS_INCLUDE_DIR})
  target_compile_definitions(spillway_cli PRIVATE HAVE_ELFUTILS)
else()
  message(STATUS "No usable elfutils was found, so call sites will lack their files and lines")
endif()
