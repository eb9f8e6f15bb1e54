add_subdirectory(faults)
add_subdirectory(unit)
