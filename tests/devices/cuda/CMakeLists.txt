if(NOT TARGET cmocka)
  return()
endif()

foreach(name test_cuda_double test_cuda_backend)
  add_executable(${name} ${name}.c)
  target_include_directories(${name} PRIVATE ../../unit ../../support/cuda)
  target_link_libraries(${name} PRIVATE spillway_internal cuda_double cmocka)
  target_compile_definitions(${name} PRIVATE
    KERNELS="${CMAKE_CURRENT_SOURCE_DIR}/kernels.cu"
    DRIVER_DOUBLE="$<TARGET_FILE:cuda_double>" NVRTC_DOUBLE="$<TARGET_FILE:nvrtc_double_12990>")
  add_dependencies(${name} nvrtc_double_12990)
  add_test(NAME ${name} COMMAND ${name})
endforeach()
