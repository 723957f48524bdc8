add_library(visops_fuzz_support OBJECT fuzz.c)
target_link_libraries(visops_fuzz_support PUBLIC visops_tuner)

# Other builds compile the targets too, for the linters.
foreach(name line sku file rows)
  if(VISOPS_SANITIZE STREQUAL "fuzzer")
    add_executable(visops-fuzz-${name} ${name}.c)
    target_link_options(visops-fuzz-${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(visops-fuzz-${name} OBJECT ${name}.c)
  endif()
  target_link_libraries(visops-fuzz-${name} PRIVATE visops_fuzz_support)
endforeach()
