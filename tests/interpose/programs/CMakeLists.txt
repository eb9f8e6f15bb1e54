add_subdirectory(cuda)

if(NOT TARGET spillway_layer OR NOT OPENCL_LIBRARY_FOUND)
  return()
endif()

add_executable(exec_client client.c scenarios.c shuffle.c shuffle_launches.c
               shuffle_moves.c streaming.c)
target_compile_options(exec_client PRIVATE -g -O0)
target_link_libraries(exec_client PRIVATE plain_opencl Threads::Threads ${CMAKE_DL_LIBS})

add_double(exec_nvml nvml nvidia-ml 1 nvml.c)
add_double(exec_deaf_loader deaf OpenCL 1 deaf_loader.c)
target_compile_definitions(exec_deaf_loader PRIVATE REAL_LOADER="${OPENCL_LIBRARY}")
target_link_libraries(exec_deaf_loader PRIVATE ${CMAKE_DL_LIBS})
