if(NOT TARGET spillway_layer)
  return()
endif()

add_executable(fail_in_turn device.c files.c main.c memory.c runs.c)
target_link_libraries(fail_in_turn PRIVATE spillway_internal command_internal)

foreach(source device.c files.c memory.c)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  file(STRINGS ${source} definitions REGEX "^WRAPPED")
  foreach(definition IN LISTS definitions)
    string(REGEX MATCH ", ([a-z0-9_]+)," found "${definition}")
    target_link_options(fail_in_turn PRIVATE LINKER:--wrap=${CMAKE_MATCH_1})
  endforeach()
endforeach()

foreach(case "library memory" "library device" "library cache" "command memory" "command device"
             "command file")
  string(REPLACE " " "_" name "${case}")
  separate_arguments(case)
  add_test(NAME fail_${name} COMMAND fail_in_turn ${case})
  set_tests_properties(fail_${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
endforeach()
