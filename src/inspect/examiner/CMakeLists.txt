add_executable(spillway_examiner main.c)
target_link_libraries(spillway_examiner PRIVATE spillway_internal)
set_target_properties(spillway_examiner PROPERTIES OUTPUT_NAME spillway-examiner)

add_library(spillway_witness MODULE witness.c)
target_include_directories(spillway_witness PRIVATE ${PROJECT_SOURCE_DIR}/src)

# The library looks for both in a folder beside itself.
set_target_properties(spillway_examiner spillway_witness PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/spillway
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/spillway)
install(TARGETS spillway_examiner spillway_witness DESTINATION ${CMAKE_INSTALL_LIBDIR}/spillway)
add_dependencies(spillway spillway_examiner spillway_witness)
