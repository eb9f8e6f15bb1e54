file(GLOB ptx_reader CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/ptx/*.c)
add_double(cuda_double cuda-double cuda 1 arithmetic.c contexts.c copies.c decoder.c entries.c
           interpreter.c launches.c mappings.c memory.c modules.c named_kernels.c streams.c
           ${ptx_reader})
target_link_libraries(cuda_double PRIVATE spillway_base)
# As in the real driver, no other library can take the place of the double's own functions.
target_link_options(cuda_double PRIVATE LINKER:-Bsymbolic-functions
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

function(add_nvrtc_double version soversion oldest newest)
  add_double(nvrtc_double_${version} cuda-double/nvrtc-${version} nvrtc ${soversion} nvrtc.c)
  target_compile_definitions(nvrtc_double_${version}
                             PRIVATE VERSION=${version} OLDEST=${oldest} NEWEST=${newest})
endfunction()

# The last minor versions never were, so that they are newer than any that a machine has installed.
add_nvrtc_double(11990 11.2 35 90)
add_nvrtc_double(12980 12 50 120)
add_nvrtc_double(12990 12 50 120)
add_nvrtc_double(13990 13 75 120)
