add_subdirectory(exec)
add_subdirectory(faults)
add_subdirectory(unit)
