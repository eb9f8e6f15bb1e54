find_usable(CMOCKA HEADER cmocka.h LIBRARIES cmocka
            PRELUDE "#include <setjmp.h>\n#include <stdarg.h>\n#include <stddef.h>\n#include <stdint.h>"
            USE "assert_true(1); return 0;")
if(NOT CMOCKA_FOUND)
  message(WARNING "No usable cmocka was found, so the unit tests are not built")
  return()
endif()

file(GLOB unit_sources CONFIGURE_DEPENDS test_*.c)
foreach(source ${unit_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_include_directories(${name} SYSTEM PRIVATE ${CMOCKA_INCLUDE_DIR})
  target_link_libraries(${name} PRIVATE spillway_internal ${CMOCKA_LIBRARY})
  target_compile_definitions(${name} PRIVATE UNIT_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()
