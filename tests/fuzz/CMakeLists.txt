# Without libFuzzer each target replays its seeds, among which are the inputs that once failed.
function(fuzz_target name)
  set(seeds ${CMAKE_CURRENT_SOURCE_DIR}/seeds/${name})
  add_executable(fuzz_${name} fuzz_${name}.c entry.c ${ARGN})
  target_link_libraries(fuzz_${name} PRIVATE spillway_internal)
  # Relative to the root, where the targets run, so that the checkout's place steers no fuzzer.
  target_compile_definitions(fuzz_${name} PRIVATE SEEDS="tests/fuzz/seeds/${name}")
  add_dependencies(fuzzers fuzz_${name})
  if(SPILLWAY_FUZZ)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    target_sources(fuzz_${name} PRIVATE replay.c)
    file(GLOB inputs CONFIGURE_DEPENDS ${seeds}/*)
    add_test(NAME seeds_${name} COMMAND fuzz_${name} ${inputs}
             WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  endif()
endfunction()

add_custom_target(fuzzers)
fuzz_target(npy)
fuzz_target(expression)
fuzz_target(formula)
fuzz_target(declaration echo_device.c)
fuzz_target(source echo_device.c)
target_link_options(fuzz_source PRIVATE LINKER:--wrap=file_exists,--wrap=path_resolve)
fuzz_target(bindings)
target_link_libraries(fuzz_bindings PRIVATE command_internal)
target_link_options(fuzz_bindings PRIVATE LINKER:--wrap=system_seconds
                    LINKER:--wrap=spw_kernel_load,--wrap=spw_array_load)
