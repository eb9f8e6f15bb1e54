if(TARGET spillway_layer AND OPENCL_LIBRARY_FOUND)
  add_library(plain_opencl STATIC programs/plain.c)
  target_include_directories(plain_opencl PUBLIC programs)
  target_include_directories(plain_opencl SYSTEM PUBLIC ${OPENCL_INCLUDE_DIR})
  target_link_libraries(plain_opencl PUBLIC ${OPENCL_LIBRARY})

  add_executable(bench_client programs/client.c)
  target_link_libraries(bench_client PRIVATE plain_opencl)

  add_executable(bench_simulation programs/simulation.c)
  find_package(OpenMP QUIET)
  target_link_libraries(bench_simulation PRIVATE plain_opencl
                        $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_C>)

  add_executable(check_cases mistakes/rig.c mistakes/host.c mistakes/order.c
                             mistakes/causes.c mistakes/kernels.c)
  target_compile_options(check_cases PRIVATE -g -O0)
  target_link_libraries(check_cases PRIVATE plain_opencl)
endif()
