# Finding what the build depends on. A file that exists proves little: its package may be half
# installed, too old, or removed since the last configuration. So every configuration tries each
# dependency afresh.
include(CheckCSourceCompiles)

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
