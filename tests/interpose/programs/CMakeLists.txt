if(NOT TARGET spillway_layer OR NOT OPENCL_LIBRARY_FOUND)
  return()
endif()

add_executable(exec_client client.c scenarios.c shuffle.c)
target_compile_options(exec_client PRIVATE -g -O0)
target_link_libraries(exec_client PRIVATE plain_opencl Threads::Threads ${CMAKE_DL_LIBS})

add_library(exec_deaf_loader SHARED deaf_loader.c)
target_compile_definitions(exec_deaf_loader PRIVATE REAL_LOADER="${OPENCL_LIBRARY}")
target_link_libraries(exec_deaf_loader PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(exec_deaf_loader PROPERTIES OUTPUT_NAME OpenCL SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/deaf)

add_library(exec_nvml SHARED nvml.c)
set_target_properties(exec_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/nvml)
