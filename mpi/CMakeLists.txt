find_package(MPI QUIET COMPONENTS C)
if(NOT MPI_C_FOUND)
  message(STATUS "No MPI was found, so --mpi will not work")
  return()
endif()

file(GLOB mpi_sources CONFIGURE_DEPENDS *.c)
add_library(spillway_mpi SHARED ${mpi_sources})
target_include_directories(spillway_mpi PUBLIC .)
target_link_libraries(spillway_mpi PUBLIC spillway PRIVATE MPI::MPI_C)
target_link_options(spillway_mpi PRIVATE
                    LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/spillway.map)
set_target_properties(spillway_mpi PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
