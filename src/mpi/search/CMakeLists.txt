# The search for MPI, as a project of its own. FindMPI stops CMake with an error when a compiler
# wrapper names headers or libraries that are not installed, so ../CMakeLists.txt runs this project
# in another process, and reads found.cmake only if all went well.
cmake_minimum_required(VERSION 3.18)
project(search LANGUAGES C)

find_package(MPI 3.0 REQUIRED COMPONENTS C)

# Not every static MPI can be linked into a shared library.
file(WRITE ${PROJECT_BINARY_DIR}/trial.c
     "#include <mpi.h>\nint start(void) { return MPI_Init(0, 0); }\n")
add_library(trial SHARED ${PROJECT_BINARY_DIR}/trial.c)
target_link_libraries(trial PRIVATE MPI::MPI_C)

set(found "add_library(MPI::MPI_C INTERFACE IMPORTED)\n")
foreach(name INCLUDE_DIRECTORIES COMPILE_DEFINITIONS COMPILE_OPTIONS LINK_OPTIONS LINK_LIBRARIES)
  get_property(value TARGET MPI::MPI_C PROPERTY INTERFACE_${name})
  string(APPEND found "set_property(TARGET MPI::MPI_C PROPERTY INTERFACE_${name} [=[${value}]=])\n")
endforeach()
string(APPEND found "watch_files([=[${MPI_C_HEADER_DIR}/mpi.h;${MPI_C_LIBRARIES}]=])\n")
file(WRITE ${PROJECT_BINARY_DIR}/found.cmake "${found}")
