add_executable(spillway_examiner main.c)
target_link_libraries(spillway_examiner PRIVATE spillway_internal)
set_target_properties(spillway_examiner PROPERTIES OUTPUT_NAME spillway-examiner)

add_library(spillway_layer_probe MODULE layer_probe.c)
# The installed name is part of a release, so it stays.
set_target_properties(spillway_layer_probe PROPERTIES OUTPUT_NAME spillway_witness)
target_include_directories(spillway_layer_probe PRIVATE ${PROJECT_SOURCE_DIR}/src)

# The library looks for these two files in a folder beside itself.
set_target_properties(spillway_examiner spillway_layer_probe PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/spillway
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/spillway)
install(TARGETS spillway_examiner spillway_layer_probe
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/spillway)
add_dependencies(spillway spillway_examiner spillway_layer_probe)
