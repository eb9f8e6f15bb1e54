# The command without its main function, for programs that run it inside themselves.
get_target_property(command_sources spillway_cli SOURCES)
get_target_property(command_libraries spillway_cli LINK_LIBRARIES)
list(FILTER command_sources EXCLUDE REGEX "/cli/main\\.c$")
list(REMOVE_ITEM command_libraries spillway)
add_library(command_internal STATIC ${command_sources})
target_include_directories(command_internal
                           PUBLIC $<TARGET_PROPERTY:spillway_cli,INCLUDE_DIRECTORIES>)
target_compile_definitions(command_internal
                           PRIVATE $<TARGET_PROPERTY:spillway_cli,COMPILE_DEFINITIONS>)
target_link_libraries(command_internal PUBLIC ${command_libraries})

find_usable(CMOCKA HEADER cmocka.h LIBRARIES cmocka
            PRELUDE "#include <setjmp.h>\n#include <stdarg.h>\n#include <stddef.h>\n#include <stdint.h>"
            USE "assert_true(1); return 0;")
if(CMOCKA_FOUND)
  add_library(cmocka INTERFACE IMPORTED)
  target_include_directories(cmocka INTERFACE ${CMOCKA_INCLUDE_DIR})
  target_link_libraries(cmocka INTERFACE ${CMOCKA_LIBRARY})
else()
  message(WARNING "No usable cmocka was found, so the unit tests are not built")
endif()

include_directories(${PROJECT_SOURCE_DIR}/src)
include_directories(SYSTEM ${OPENCL_INCLUDE_DIR})
add_subdirectory(support/cuda)
add_subdirectory(support/faults)
add_subdirectory(interpose/programs)
# The programs that only CTest runs stay in their own folders, and out of bin/.
unset(CMAKE_RUNTIME_OUTPUT_DIRECTORY)
add_subdirectory(devices/cuda)
add_subdirectory(failures)
add_subdirectory(fuzz)
add_subdirectory(threads)
add_subdirectory(unit)
