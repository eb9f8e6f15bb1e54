# search/CMakeLists.txt says why another process looks for MPI. That process gets this build's
# compiler and search paths, and whatever the user has set for FindMPI.
set(search ${CMAKE_CURRENT_BINARY_DIR}/search)
set(settings "")
get_cmake_property(names CACHE_VARIABLES)
list(FILTER names INCLUDE REGEX "^(CMAKE_|MPI)")
foreach(name IN LISTS names)
  get_property(type CACHE ${name} PROPERTY TYPE)
  if(NOT type MATCHES "INTERNAL|STATIC")
    string(APPEND settings "set(${name} [=[${${name}}]=] CACHE STRING \"\")\n")
  endif()
endforeach()
file(REMOVE_RECURSE ${search})
file(WRITE ${search}/settings.cmake "${settings}")
execute_process(
  COMMAND ${CMAKE_COMMAND} -G ${CMAKE_GENERATOR} -C ${search}/settings.cmake
          -S ${CMAKE_CURRENT_SOURCE_DIR}/search -B ${search}
  RESULT_VARIABLE failed OUTPUT_VARIABLE log ERROR_VARIABLE log)
if(NOT failed)
  execute_process(COMMAND ${CMAKE_COMMAND} --build ${search}
                  RESULT_VARIABLE failed OUTPUT_VARIABLE log ERROR_VARIABLE log)
endif()
if(failed)
  file(WRITE ${search}/log "${log}")
  message(STATUS "No usable MPI was found, so --mpi will not work; ${search}/log says why")
  # The command would load the library of an earlier build.
  file(REMOVE ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libspillway_mpi.so.0)
  return()
endif()
include(${search}/found.cmake)
watch_files(${CMAKE_CURRENT_SOURCE_DIR}/search/CMakeLists.txt)

file(GLOB mpi_sources CONFIGURE_DEPENDS *.c)
add_library(spillway_mpi SHARED ${mpi_sources})
target_include_directories(spillway_mpi PUBLIC .)
target_link_libraries(spillway_mpi PUBLIC spillway PRIVATE spillway_base MPI::MPI_C)
target_link_options(spillway_mpi PRIVATE
                    LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/spillway.map)
set_target_properties(spillway_mpi PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
