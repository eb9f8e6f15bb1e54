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

include_directories(. ${PROJECT_SOURCE_DIR}/src)
include_directories(SYSTEM ${OPENCL_INCLUDE_DIR})
add_library(test_rig OBJECT support/rig.c)
target_link_libraries(test_rig PUBLIC spillway_base)

# add_test_program(NAME SOURCE...): a program that has the library's internals and support/rig.h.
function(add_test_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE spillway_internal test_rig)
  foreach(source ${ARGN})
    file(STRINGS ${source} definitions REGEX "^WRAPPED")
    foreach(definition IN LISTS definitions)
      set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
      string(REGEX MATCH ", ([a-z0-9_]+)," found "${definition}")
      target_link_options(${name} PRIVATE LINKER:--wrap=${CMAKE_MATCH_1})
    endforeach()
  endforeach()
endfunction()

# A stand-in for a vendor's library. It lies in a folder of its own, so that only a test that names
# the folder can load it. It has the vendor's signatures, and its callers declare them.
function(add_double target folder name soversion)
  add_library(${target} SHARED ${ARGN})
  target_compile_options(${target} PRIVATE -Wno-missing-prototypes -Wno-unused-parameter)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${soversion}
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${folder})
endfunction()

# Each test_*.c of the current folder becomes a cmocka program and a test.
function(add_unit_tests)
  file(GLOB sources CONFIGURE_DEPENDS test_*.c)
  foreach(source ${sources})
    get_filename_component(name ${source} NAME_WE)
    add_test_program(${name} ${source})
    target_link_libraries(${name} PRIVATE unit_main)
    add_test(NAME ${name} COMMAND ${name})
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
  endforeach()
endfunction()

find_usable(CMOCKA HEADER cmocka.h LIBRARIES cmocka
            PRELUDE "#include <setjmp.h>\n#include <stdarg.h>\n#include <stddef.h>\n#include <stdint.h>"
            USE "assert_true(1); return 0;")

add_subdirectory(analysis)
add_subdirectory(support/cuda)
add_subdirectory(support/faults)
add_subdirectory(interpose/programs)
# The programs that only CTest runs stay in their own folders, and out of bin/.
unset(CMAKE_RUNTIME_OUTPUT_DIRECTORY)
add_subdirectory(failures)
add_subdirectory(fuzz)
add_subdirectory(threads)
if(CMOCKA_FOUND)
  add_library(unit_main OBJECT unit/unit.c)
  target_include_directories(unit_main SYSTEM PUBLIC ${CMOCKA_INCLUDE_DIR})
  target_link_libraries(unit_main PUBLIC spillway_base ${CMOCKA_LIBRARY})
  add_subdirectory(devices/cuda)
  add_subdirectory(unit)
else()
  message(WARNING "No usable cmocka was found, so the unit tests are not built")
endif()
