if(NOT TARGET cmocka)
  return()
endif()

file(GLOB unit_sources CONFIGURE_DEPENDS test_*.c)
foreach(source ${unit_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE spillway_internal cmocka)
  target_compile_definitions(${name} PRIVATE UNIT_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()

# test_engine runs on whatever devices are here, and once more on the CUDA doubles alone.
add_dependencies(test_engine cuda_double nvrtc_double_12990)
add_test(NAME test_engine_on_cuda_double
         COMMAND ${CMAKE_COMMAND} -E env SPILLWAY_CUDA_LIBRARY=$<TARGET_FILE:cuda_double>
                 SPILLWAY_NVRTC_LIBRARY=$<TARGET_FILE:nvrtc_double_12990>
                 SPILLWAY_OPENCL_LIBRARY=/dev/null/absent.so SPILLWAY_CACHE_DIR=/dev/null/cache
                 $<TARGET_FILE:test_engine>)
