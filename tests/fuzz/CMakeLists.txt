add_custom_target(fuzzers)

# Without libFuzzer each target replays its seeds, among which are the inputs that once failed.
foreach(name npy expression formula declaration source bindings ptx image)
  set(seeds ${CMAKE_CURRENT_SOURCE_DIR}/seeds/${name})
  add_test_program(fuzz_${name} fuzz_${name}.c entry.c)
  # Relative to the root, where the targets run, so that the checkout's place steers no fuzzer.
  target_compile_definitions(fuzz_${name} PRIVATE SEEDS="tests/fuzz/seeds/${name}")
  add_dependencies(fuzzers fuzz_${name})
  if(SPILLWAY_FUZZ)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    target_compile_definitions(fuzz_${name} PRIVATE REPLAY)
    file(GLOB inputs CONFIGURE_DEPENDS ${seeds}/*)
    add_test(NAME seeds_${name} COMMAND fuzz_${name} ${inputs}
             WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  endif()
endforeach()
target_link_libraries(fuzz_bindings PRIVATE command_internal)
