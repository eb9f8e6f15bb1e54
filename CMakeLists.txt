cmake_minimum_required(VERSION 3.18)
include(packaging/dependencies.cmake)
require_build_tool()
project(spillway VERSION 0.1.0 LANGUAGES NONE
        DESCRIPTION "Run OpenCL and CUDA kernels on data larger than the GPU")
require_compiler()
enable_language(C)

option(SPILLWAY_TESTS "Build the tests" ON)
option(SPILLWAY_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
option(SPILLWAY_FUZZ "Build tests/fuzz with libFuzzer; needs clang and SPILLWAY_SANITIZE" OFF)
option(SPILLWAY_THREADS "Build with ThreadSanitizer" OFF)
option(SPILLWAY_ASSERTIONS "Abort if an internal invariant is broken; the sanitizers imply it" OFF)
option(SPILLWAY_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
# Lets build/bin and build/lib be copied to another machine.
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
# Likewise an installed tree: the command finds the library, and the library its helpers.
include(GNUInstallDirs)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})

add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64)
add_compile_options(-Wall -Wextra -Wpedantic -Wconversion -Wformat=2 -Wstrict-prototypes
                    -Wmissing-prototypes -Wvla $<$<BOOL:${SPILLWAY_WERROR}>:-Werror>)
if(SPILLWAY_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()
if(SPILLWAY_FUZZ)
  # The depth of the stack is left out because it varies with the stack's random address.
  add_compile_options(-O1 -fsanitize=fuzzer-no-link -fno-sanitize-coverage=stack-depth
                      -fsanitize-coverage-ignorelist=${PROJECT_SOURCE_DIR}/tests/fuzz/unguided.txt)
endif()
if(SPILLWAY_THREADS)
  add_compile_options(-fsanitize=thread)
  add_link_options(-fsanitize=thread)
endif()

# A header rather than a flag, so that changing the option rebuilds only the files that assert.
if(SPILLWAY_ASSERTIONS OR SPILLWAY_SANITIZE OR SPILLWAY_THREADS)
  set(ASSERTIONS ON)
endif()
file(CONFIGURE OUTPUT generated/assertions.h CONTENT "#cmakedefine01 ASSERTIONS\n")

find_package(Threads REQUIRED)
# Only the headers: the loader is opened at run time.
set(opencl_version "#define CL_TARGET_OPENCL_VERSION 300")
find_usable(OPENCL HEADER CL/cl.h PATHS /usr/local/cuda/include PRELUDE ${opencl_version}
            USE "return CL_SUCCESS;")
if(NOT OPENCL_FOUND)
  name_missing("OpenCL's headers" ocl-icd-opencl-dev)
endif()
# The static library first, so that the command can be copied to a machine without Jansson.
find_usable(JANSSON HEADER jansson.h LIBRARIES libjansson.a jansson USE "return !json_null();")
if(NOT JANSSON_FOUND)
  name_missing("Jansson with its headers" libjansson-dev)
endif()
stop_if_missing()
# The programs that test and measure the layer link a loader of OpenCL 2.0 or later.
find_library_afresh(OPENCL_LIBRARY OpenCL)
if(OPENCL_LIBRARY)
  check_usable(OPENCL_LIBRARY_FOUND ${OPENCL_INCLUDE_DIR} ${OPENCL_LIBRARY} "${opencl_version}
    #include <CL/cl.h>
    int main(void) { return !clSVMAlloc(0, 0, 0, 0); }")
endif()

# The library, the command, the optional libraries and the interposer each link their own copy.
file(GLOB base_sources CONFIGURE_DEPENDS src/base/*.c)
add_library(spillway_base STATIC ${base_sources})
target_include_directories(spillway_base PUBLIC include src ${PROJECT_BINARY_DIR}/generated)
target_compile_definitions(spillway_base PUBLIC SPW_VERSION="${PROJECT_VERSION}")
target_compile_options(spillway_base PUBLIC -fno-semantic-interposition)
target_link_libraries(spillway_base PUBLIC Threads::Threads ${CMAKE_DL_LIBS} m)

# The unit tests link these objects directly, since the shared library hides their names.
file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
list(FILTER library_sources EXCLUDE REGEX "/src/(base|cli|hdf5|inspect/examiner|interpose|mpi)/")
add_library(spillway_internal OBJECT ${library_sources})
target_include_directories(spillway_internal SYSTEM PRIVATE ${OPENCL_INCLUDE_DIR})
target_link_libraries(spillway_internal PUBLIC spillway_base)

add_library(spillway SHARED)
target_link_libraries(spillway PRIVATE spillway_internal)
target_include_directories(spillway PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_options(spillway PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/spillway.map)
set_target_properties(spillway PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
                      PUBLIC_HEADER include/spillway.h)
if(SKBUILD)
  # A library with a RUNPATH does not search the program's RPATH. Conda's Python has one, through
  # which it would find other drivers than the command does.
  set_target_properties(spillway PROPERTIES INSTALL_RPATH $ORIGIN)
  target_link_options(spillway PRIVATE LINKER:--enable-new-dtags)
endif()
install(TARGETS spillway EXPORT spillway INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

add_subdirectory(src/hdf5)
add_subdirectory(src/inspect/examiner)
add_subdirectory(src/interpose)
add_subdirectory(src/mpi)
add_subdirectory(src/cli)
set_target_properties(spillway_cli PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
install(TARGETS spillway_cli)
# pip keeps only what is installed.
if(NOT SKBUILD)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()
if(SPILLWAY_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
add_subdirectory(packaging)
