add_executable(spillway_replay main.c capture.c)
set_target_properties(spillway_replay PROPERTIES OUTPUT_NAME spillway-replay
                      RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/spillway)
target_include_directories(spillway_replay PRIVATE ${PROJECT_SOURCE_DIR}/src
                           ${PROJECT_SOURCE_DIR}/include)
target_include_directories(spillway_replay SYSTEM PRIVATE ${OPENCL_INCLUDE_DIR})
target_link_libraries(spillway_replay PRIVATE ${CMAKE_DL_LIBS})
# `oclgrind` preloads its runtime, and the sanitizers insist on coming first.
target_compile_options(spillway_replay PRIVATE -fno-sanitize=all)
target_link_options(spillway_replay PRIVATE -fno-sanitize=all)
install(TARGETS spillway_replay RUNTIME DESTINATION ${CMAKE_INSTALL_LIBDIR}/spillway)
