# Preloaded into programs that are built without the sanitizers too.
add_library(spillway_renames MODULE renames.c)
target_compile_options(spillway_renames PRIVATE -fno-sanitize=all)
target_link_options(spillway_renames PRIVATE -fno-sanitize=all)

# Older OpenCL headers know no layers; the tests that need this one then skip.
if(NOT TARGET spillway_layer)
  return()
endif()

add_library(spillway_faults MODULE commands.c layer.c memory.c state.c)
target_include_directories(spillway_faults SYSTEM PRIVATE ${OPENCL_INCLUDE_DIR})
target_link_libraries(spillway_faults PRIVATE Threads::Threads)
set_target_properties(spillway_faults PROPERTIES C_VISIBILITY_PRESET hidden)

# Without sanitizers, because the linker that PoCL starts inherits the preload.
add_library(simulated_clock MODULE clock.c)
target_compile_options(simulated_clock PRIVATE -fno-sanitize=all)
target_link_options(simulated_clock PRIVATE -fno-sanitize=all)
