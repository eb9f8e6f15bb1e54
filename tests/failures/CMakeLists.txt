if(NOT TARGET spillway_layer)
  return()
endif()

add_test_program(fail_in_turn device.c libc.c main.c)
target_link_libraries(fail_in_turn PRIVATE command_internal)

foreach(case "library memory" "library device" "library cache" "stores memory"
             "command memory" "command device" "command file")
  string(REPLACE " " "_" name "${case}")
  separate_arguments(case)
  add_test(NAME fail_${name} COMMAND fail_in_turn ${case})
  set_tests_properties(fail_${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
endforeach()
