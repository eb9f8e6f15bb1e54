# Someone else's project, which test_package.py builds against an installed tree.
cmake_minimum_required(VERSION 3.18)
project(consumer LANGUAGES C CXX)

find_package(spillway 0.1 REQUIRED)

add_executable(saxpy ../../../examples/saxpy/saxpy.c)
target_link_libraries(saxpy PRIVATE spillway::spillway)

add_executable(squares squares.cpp)
target_link_libraries(squares PRIVATE spillway::spillway)
