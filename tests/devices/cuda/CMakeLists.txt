add_compile_definitions(KERNELS="${CMAKE_CURRENT_SOURCE_DIR}/kernels.cu"
  DRIVER_DOUBLE="$<TARGET_FILE:cuda_double>" NVRTC_DOUBLE="$<TARGET_FILE:nvrtc_double_12990>")
link_libraries(cuda_double)
add_unit_tests()
add_dependencies(test_cuda_backend nvrtc_double_12990)
