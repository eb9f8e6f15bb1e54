# Older OpenCL headers know no layers; `spillway exec` then says that it was built without.
watch_files(${OPENCL_INCLUDE_DIR}/CL/cl_layer.h)
check_usable(knows_layers ${OPENCL_INCLUDE_DIR} "" "${opencl_version}
  #include \"${OPENCL_INCLUDE_DIR}/CL/cl_layer.h\"
  int main(void) { return CL_LAYER_NAME + !sizeof(cl_icd_dispatch); }")
if(NOT knows_layers)
  message(WARNING "CL/cl_layer.h is missing or too old, so the layer is not built")
  # The command would load the interposer of an earlier build.
  file(REMOVE ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/spillway/libspillway_layer.so)
  return()
endif()

function(inside_other_programs target folder map)
  target_include_directories(${target} SYSTEM PRIVATE ${OPENCL_INCLUDE_DIR})
  target_link_libraries(${target} PRIVATE spillway_base)
  # Never unloaded: drivers keep pointers to its callbacks. The names of `base` stay hidden.
  target_link_options(${target} PRIVATE LINKER:--version-script=${map} LINKER:-z,nodelete
                      LINKER:--exclude-libs,ALL)
  set_target_properties(${target} PROPERTIES LINK_DEPENDS ${map}
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${folder})
  install(TARGETS ${target} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/${folder})
endfunction()

# What knows no API. The interposer has an engine of its own, which calls the driver below it.
file(GLOB shared_sources CONFIGURE_DEPENDS *.c ledger/*.c stream/*.c)
list(FILTER shared_sources EXCLUDE REGEX "/policy\\.c$")
add_library(spillway_interposer OBJECT ${shared_sources})
target_link_libraries(spillway_interposer PUBLIC spillway_base)

file(GLOB opencl_sources CONFIGURE_DEPENDS opencl/*.c spill/*.c check/*.c)
list(FILTER opencl_sources EXCLUDE REGEX "/loader\\.c$")
add_library(spillway_layer MODULE policy.c ${opencl_sources})
target_link_libraries(spillway_layer PRIVATE spillway_interposer spillway_internal)
inside_other_programs(spillway_layer spillway ${CMAKE_CURRENT_SOURCE_DIR}/opencl/layer.map)

# Programs ask for each function under the symbol version that real loaders give it.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS opencl/entries.def)
file(STRINGS opencl/entries.def entries REGEX "ENTRY\\(\"")
set(versions "")
foreach(version 1.0 1.1 1.2 2.0 2.1 2.2 3.0)
  string(APPEND versions "OPENCL_${version} {\n")
  foreach(entry IN LISTS entries)
    if(entry MATCHES "OPENCL_${version}\",[^(]* (cl[A-Z][A-Za-z0-9]*),")
      string(APPEND versions "  ${CMAKE_MATCH_1};\n")
    endif()
  endforeach()
  string(APPEND versions "};\n")
endforeach()
string(APPEND versions "OPENCL_3.1 {\n  clGetKernelSuggestedLocalWorkSize;\n};\n")
file(CONFIGURE OUTPUT loader.map CONTENT "${versions}")

add_library(spillway_loader SHARED opencl/loader.c)
set_target_properties(spillway_loader PROPERTIES OUTPUT_NAME OpenCL SOVERSION 1)
inside_other_programs(spillway_loader spillway/loader ${CMAKE_CURRENT_BINARY_DIR}/loader.map)

# The CUDA stand-in is linked against an empty library, whose name `exec` points at the real driver.
# Except in a wheel, that library stays out of the stand-in's search path, and is not installed.
file(CONFIGURE OUTPUT no_driver.c CONTENT "typedef int no_driver;\n")
add_library(spillway_driver SHARED ${CMAKE_CURRENT_BINARY_DIR}/no_driver.c)
set_target_properties(spillway_driver PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

file(GLOB cuda_sources CONFIGURE_DEPENDS cuda/*.c)
add_library(spillway_cuda MODULE ${cuda_sources})
target_link_libraries(spillway_cuda PRIVATE spillway_interposer spillway_internal
                      -Wl,--push-state,--no-as-needed spillway_driver -Wl,--pop-state)
target_link_options(spillway_cuda PRIVATE LINKER:-soname,libcuda.so.1 LINKER:-Bsymbolic)
set_target_properties(spillway_cuda PROPERTIES SKIP_BUILD_RPATH ON)
inside_other_programs(spillway_cuda spillway ${CMAKE_CURRENT_SOURCE_DIR}/cuda/stand_in.map)
if(SKBUILD)
  # auditwheel requires each needed library to be in the wheel. Programs still get the real driver,
  # since they load the stand-in through a link, and $ORIGIN is then the folder of `exec`'s links.
  set_target_properties(spillway_cuda PROPERTIES INSTALL_RPATH $ORIGIN SKIP_BUILD_RPATH OFF)
  target_link_options(spillway_cuda PRIVATE LINKER:--enable-new-dtags)
  install(TARGETS spillway_driver LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/spillway)
endif()

add_subdirectory(check/replay)
