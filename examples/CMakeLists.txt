foreach(name saxpy kmeans fourths tree)
  add_executable(example-${name} ${name}/${name}.c)
  target_link_libraries(example-${name} PRIVATE spillway)
endforeach()
