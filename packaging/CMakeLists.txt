include(CMakePackageConfigHelpers)

# No installed file holds an absolute path, so the tree can be moved.
set(prefix ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH pkgconfig_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${prefix})
string(REGEX REPLACE "/$" "" pkgconfig_to_prefix ${pkgconfig_to_prefix})
file(RELATIVE_PATH prefix_to_lib ${prefix} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH prefix_to_include ${prefix} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(spillway.pc.in spillway.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/spillway.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# The library opens its dependencies at run time, so the list of targets is the whole package file.
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/spillway)
install(EXPORT spillway NAMESPACE spillway:: FILE spillwayConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(spillwayConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/spillwayConfigVersion.cmake DESTINATION ${package_folder})
