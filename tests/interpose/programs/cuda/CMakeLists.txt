add_library(cuda_client_objects OBJECT client.c scenarios.c shuffle.c shuffle_launches.c
            shuffle_moves.c)
target_link_libraries(cuda_client_objects PUBLIC Threads::Threads ${CMAKE_DL_LIBS} m)
# The report's call sites need these functions to stay as they are written.
set_source_files_properties(scenarios.c PROPERTIES COMPILE_OPTIONS "-g;-O0")

add_executable(cuda_client opened.c)
target_link_libraries(cuda_client PRIVATE cuda_client_objects)

# It names no folder, so it gets whichever libcuda.so.1 the library path gives.
add_executable(cuda_client_linked linked.c)
target_link_libraries(cuda_client_linked PRIVATE cuda_client_objects cuda_double)
set_target_properties(cuda_client_linked PROPERTIES SKIP_BUILD_RPATH ON)
