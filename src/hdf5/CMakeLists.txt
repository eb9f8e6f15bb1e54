# Debian keeps the serial library in a folder of its own, and gives it another name.
find_usable(HDF5 HEADER hdf5.h PATHS /usr/include/hdf5/serial LIBRARIES hdf5_serial hdf5
            USE "return H5Pset_file_space_strategy(0, 0, 0, 0) + H5O_INFO_BASIC;")
set(folder ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/spillway)
if(NOT HDF5_FOUND)
  message(STATUS "No usable libhdf5 of version 1.10.3 or later was found, so FILE.h5 will not work")
  # The library would load the module of an earlier build.
  file(REMOVE ${folder}/libspillway_hdf5.so)
  return()
endif()

file(GLOB hdf5_sources CONFIGURE_DEPENDS *.c)
add_library(spillway_hdf5 MODULE ${hdf5_sources})
target_include_directories(spillway_hdf5 SYSTEM PRIVATE ${HDF5_INCLUDE_DIR})
target_link_libraries(spillway_hdf5 PRIVATE spillway_base ${HDF5_LIBRARY})
target_link_options(spillway_hdf5 PRIVATE
                    LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/spillway.map)
# A libhdf5 outside the system's folders, as on a cluster, is still found after the installation.
set_target_properties(spillway_hdf5 PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder}
                      INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS spillway_hdf5 DESTINATION ${CMAKE_INSTALL_LIBDIR}/spillway)
add_dependencies(spillway spillway_hdf5)
