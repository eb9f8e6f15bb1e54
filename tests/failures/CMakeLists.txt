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

if(TARGET spillway_hdf5)
  add_dependencies(fail_in_turn spillway_hdf5)
  foreach(kind memory file)
    add_test(NAME fail_dataset_${kind} COMMAND fail_in_turn dataset ${kind})
    set_tests_properties(fail_dataset_${kind} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600
                         ENVIRONMENT SPILLWAY_HDF5_MODULE=$<TARGET_FILE:spillway_hdf5>)
  endforeach()
endif()
