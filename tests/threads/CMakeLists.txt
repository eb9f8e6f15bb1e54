# `./dev threads` runs the tests with this label under ThreadSanitizer.
function(thread_test name)
  add_test(NAME threads_${name} COMMAND ${ARGN})
  set(cache SPILLWAY_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
  set_tests_properties(threads_${name} PROPERTIES LABELS threads SKIP_RETURN_CODE 77 TIMEOUT 600
                       ENVIRONMENT "${cache}")
endfunction()

add_test_program(two_contexts contexts.c)
add_custom_target(threaded DEPENDS two_contexts)
thread_test(contexts two_contexts)

# In other builds pytest runs these scenarios, and skips them where it must.
if(SPILLWAY_THREADS AND TARGET exec_client)
  add_dependencies(threaded spillway_cli spillway_layer spillway_loader exec_client)
  set(client spillway_cli exec --memory 2M -- $<TARGET_FILE:exec_client> 0)
  thread_test(layer ${client} shuffle 1 600 4)
  thread_test(layer_callbacks ${client} callbacks)
  thread_test(devices ${CMAKE_COMMAND} -E env "POCL_DEVICES=pthread pthread"
              $<TARGET_FILE:spillway_cli> run ${PROJECT_SOURCE_DIR}/examples/heat/heat.cl
              in=zeros:2048,512 w=512 h=2048 --steps 40 --swap in,out --device all --memory 2M
              -o out=/dev/null)
  add_dependencies(threaded test_chunks)
  thread_test(chunks test_chunks)
  thread_test(layer_native ${client} native 100 1)
  thread_test(layer_gates ${client} gated)
endif()
