# The library looks for both beside itself.
add_executable(spillway_examiner main.c)
target_link_libraries(spillway_examiner PRIVATE spillway_internal)
set_target_properties(spillway_examiner PROPERTIES
  OUTPUT_NAME spillway-examiner RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})

add_library(spillway_witness MODULE witness.c)
target_include_directories(spillway_witness PRIVATE ${PROJECT_SOURCE_DIR}/src)

add_dependencies(spillway spillway_examiner spillway_witness)
