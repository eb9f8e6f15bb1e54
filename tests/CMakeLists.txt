add_subdirectory(faults)
if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/unit/CMakeLists.txt)
  add_subdirectory(unit)
endif()
