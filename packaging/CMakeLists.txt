include(CMakePackageConfigHelpers)

# No installed file holds an absolute path, so the tree can be moved.
set(prefix ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH pkgconfig_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${prefix})
string(REGEX REPLACE "/$" "" pkgconfig_to_prefix ${pkgconfig_to_prefix})
file(RELATIVE_PATH prefix_to_lib ${prefix} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH prefix_to_include ${prefix} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(spillway.pc.in spillway.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/spillway.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(TARGET spillway_mpi)
  set_target_properties(spillway_mpi PROPERTIES INSTALL_RPATH $ORIGIN
    PUBLIC_HEADER ${PROJECT_SOURCE_DIR}/src/mpi/spillway_mpi.h
    INTERFACE_INCLUDE_DIRECTORIES $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src/mpi>)
  install(TARGETS spillway_mpi EXPORT spillway)
endif()

# The library opens its dependencies at run time, so the list of targets is the whole package file.
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/spillway)
install(EXPORT spillway NAMESPACE spillway:: FILE spillwayConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(spillwayConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/spillwayConfigVersion.cmake DESTINATION ${package_folder})

# Making the page runs the command, which a cross-compiled build cannot do.
execute_process(COMMAND sh -c "sed -n p /dev/null && awk 'BEGIN {}'"
                RESULT_VARIABLE lacks_tools ERROR_QUIET)
if(CMAKE_CROSSCOMPILING OR lacks_tools)
  message(STATUS "The man page is not made: that takes a native build, sed and awk")
else()
  set(page ${CMAKE_CURRENT_BINARY_DIR}/spillway.1)
  add_custom_command(OUTPUT ${page} DEPENDS spillway_cli man-page spillway.1.in VERBATIM
    COMMAND sh man-page $<TARGET_FILE:spillway_cli> spillway.1.in ${page}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  add_custom_target(man_page ALL DEPENDS ${page})
  install(FILES ${page} DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()
install(FILES spillway.bash RENAME spillway
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(DIRECTORY ../docs/ DESTINATION ${CMAKE_INSTALL_DOCDIR})

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Spillway project")
set(CPACK_PACKAGE_DESCRIPTION "A C library and a command that cut a launch into tiles and stream them
through the device, with the result of one plain launch. The command also shows
where the memory of other OpenCL programs is, and finds their mistakes.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# These are opened or started at run time, where dpkg-shlibdeps does not look.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "ocl-icd-libopencl1 | libopencl1")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "pocl-opencl-icd | opencl-icd, clang, libdw1")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "oclgrind, libcuda1")
# CPack's own list would offer the loader shim, libOpenCL.so.1, to other packages.
file(CONFIGURE OUTPUT shlibs CONTENT "libspillway 0 spillway (>= ${PROJECT_VERSION})\n")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_BINARY_DIR}/shlibs)
include(CPack)
