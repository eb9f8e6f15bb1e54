# Finding what the build depends on. A file that exists proves little: its package may be half
# installed, too old, or removed since the last configuration. So every configuration tries each
# dependency afresh.
include(CheckCSourceCompiles)
include(CheckLanguage)

# Missing dependencies are collected, so that one attempt names as many as it can.
macro(name_missing what packages)
  string(APPEND missing_dependencies "  Install ${what} (on Debian and Ubuntu: ${packages})\n")
endmacro()

function(stop_if_missing)
  if(missing_dependencies)
    message(FATAL_ERROR "Spillway cannot be built yet.\n${missing_dependencies}")
  endif()
endfunction()

# This must come before project(), whose own error names no package.
function(require_build_tool)
  if(CMAKE_MAKE_PROGRAM OR CMAKE_TOOLCHAIN_FILE)
    return()
  elseif(CMAKE_GENERATOR MATCHES "^Ninja")
    find_program(CMAKE_MAKE_PROGRAM NAMES ninja-build ninja samu NAMES_PER_DIR)
    name_missing(Ninja ninja-build)
  elseif(CMAKE_GENERATOR STREQUAL "Unix Makefiles")
    find_program(CMAKE_MAKE_PROGRAM NAMES gmake make smake)
    name_missing(Make make)
  endif()
  if(NOT CMAKE_MAKE_PROGRAM)
    stop_if_missing()
  endif()
endfunction()

# This must come before enable_language(), for the same reason. The trial would not see a toolchain
# file, so whoever chose the compiler through CMake gets CMake's own errors.
function(require_compiler)
  if(CMAKE_C_COMPILER OR CMAKE_TOOLCHAIN_FILE)
    return()
  endif()
  check_language(C)
  if(NOT CMAKE_C_COMPILER)
    name_missing("a C compiler" gcc)
    name_missing("the C library's headers" libc6-dev)
  endif()
  # The trial's answer lacks any arguments that CC has, and a failure must not be remembered.
  unset(CMAKE_C_COMPILER CACHE)
  stop_if_missing()
endfunction()

# The build configures itself again when one of these files changes or goes.
function(watch_files)
  foreach(path IN LISTS ARGN)
    if(IS_ABSOLUTE "${path}" AND EXISTS "${path}")
      set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${path}")
    endif()
  endforeach()
endfunction()

# find_library, but a cached path whose file has gone is looked for again.
function(find_library_afresh variable)
  if(IS_ABSOLUTE "${${variable}}" AND NOT EXISTS "${${variable}}")
    unset(${variable} CACHE)
  endif()
  find_library(${variable} NAMES ${ARGN})
  watch_files("${${variable}}")
endfunction()

# find_usable(NAME HEADER file [LIBRARIES name...] [PATHS folder...] [PRELUDE code] USE statements)
#
# Sets NAME_INCLUDE_DIR, NAME_LIBRARY if there are names, and NAME_FOUND if a program builds that
# includes the header after the prelude and has the statements in its main function.
function(find_usable name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "HEADER;PRELUDE;USE" "LIBRARIES;PATHS")
  set(${name}_FOUND FALSE PARENT_SCOPE)
  if(NOT EXISTS "${${name}_INCLUDE_DIR}/${arg_HEADER}")
    unset(${name}_INCLUDE_DIR CACHE)
  endif()
  find_path(${name}_INCLUDE_DIR ${arg_HEADER} PATHS ${arg_PATHS})
  set(library "")
  if(arg_LIBRARIES)
    find_library_afresh(${name}_LIBRARY ${arg_LIBRARIES})
    set(library "${${name}_LIBRARY}")
  endif()
  if(NOT ${name}_INCLUDE_DIR OR (arg_LIBRARIES AND NOT library))
    return()
  endif()
  watch_files("${${name}_INCLUDE_DIR}/${arg_HEADER}")
  check_usable(usable "${${name}_INCLUDE_DIR}" "${library}"
               "${arg_PRELUDE}\n#include <${arg_HEADER}>\nint main(void) { ${arg_USE} }")
  set(${name}_FOUND ${usable} PARENT_SCOPE)
endfunction()

# Whether the program builds. Unlike CMake's own check, this remembers no earlier answer.
function(check_usable result folders libraries program)
  set(CMAKE_REQUIRED_QUIET ON)
  set(CMAKE_REQUIRED_DEFINITIONS -D_GNU_SOURCE)
  set(CMAKE_REQUIRED_INCLUDES ${folders})
  set(CMAKE_REQUIRED_LIBRARIES ${libraries})
  unset(SPILLWAY_USABLE CACHE)
  check_c_source_compiles("${program}" SPILLWAY_USABLE)
  set(${result} "${SPILLWAY_USABLE}" PARENT_SCOPE)
endfunction()
