# These are preloaded into programs without the sanitizers too, such as the linker that PoCL starts.
add_library(spillway_renames MODULE renames.c)
add_library(simulated_clock MODULE clock.c)
foreach(preloaded spillway_renames simulated_clock)
  target_compile_options(${preloaded} PRIVATE -fno-sanitize=all)
  target_link_options(${preloaded} PRIVATE -fno-sanitize=all)
endforeach()

# Older OpenCL headers know no layers; the tests that need this one then skip.
if(TARGET spillway_layer)
  add_library(spillway_faults MODULE commands.c layer.c)
  target_link_libraries(spillway_faults PRIVATE Threads::Threads)
  set_target_properties(spillway_faults PROPERTIES C_VISIBILITY_PRESET hidden)
endif()
