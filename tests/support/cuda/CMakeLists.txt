# The doubles lie in folders of their own, so that only a test that names one can load it. Their
# functions are declared by their callers, as the vendor's are.
set(doubles ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/cuda-double)

add_library(cuda_double SHARED contexts.c copies.c memory.c modules.c streams.c)
target_compile_options(cuda_double PRIVATE -Wno-missing-prototypes)
target_link_libraries(cuda_double PRIVATE Threads::Threads)
set_target_properties(cuda_double PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${doubles})

function(add_nvrtc_double version soversion oldest newest)
  add_library(nvrtc_double_${version} SHARED nvrtc.c)
  target_compile_definitions(nvrtc_double_${version}
                             PRIVATE VERSION=${version} OLDEST=${oldest} NEWEST=${newest})
  target_compile_options(nvrtc_double_${version}
                         PRIVATE -Wno-missing-prototypes -Wno-unused-parameter)
  set_target_properties(nvrtc_double_${version} PROPERTIES OUTPUT_NAME nvrtc SOVERSION ${soversion}
                        LIBRARY_OUTPUT_DIRECTORY ${doubles}/nvrtc-${version})
endfunction()

# The last minor versions never were, so that they are newer than any that a machine has installed.
add_nvrtc_double(11990 11.2 35 90)
add_nvrtc_double(12980 12 50 120)
add_nvrtc_double(12990 12 50 120)
add_nvrtc_double(13990 13 75 120)
