add_compile_definitions(UNIT_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
add_unit_tests()

# test_engine runs on whatever devices are here, and once more on the CUDA doubles alone.
add_dependencies(test_engine cuda_double nvrtc_double_12990)
add_test(NAME test_engine_on_cuda_double
         COMMAND ${CMAKE_COMMAND} -E env SPILLWAY_CUDA_LIBRARY=$<TARGET_FILE:cuda_double>
                 SPILLWAY_NVRTC_LIBRARY=$<TARGET_FILE:nvrtc_double_12990>
                 SPILLWAY_OPENCL_LIBRARY=/dev/null/absent.so $<TARGET_FILE:test_engine>)

foreach(name test_binary_kernel test_compiled_kernels)
  add_dependencies(${name} cuda_double nvrtc_double_12990)
  target_compile_definitions(${name} PRIVATE DRIVER_DOUBLE="$<TARGET_FILE:cuda_double>"
                             NVRTC_DOUBLE="$<TARGET_FILE:nvrtc_double_12990>")
endforeach()
