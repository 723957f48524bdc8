add_library(visops_bench_program OBJECT entrant.c program.c)
target_link_libraries(visops_bench_program PUBLIC visops_tuner PkgConfig::cjson)

foreach(name overhead scale borrowing pitches ladders regret)
  add_executable(visops-${name} ${name}.c)
  target_link_libraries(visops-${name} PRIVATE visops_bench_program)
endforeach()

if(VISOPS_TESTS)
  add_test(NAME bench.overhead COMMAND visops-overhead ${CMAKE_CURRENT_SOURCE_DIR}/overhead.txt)
endif()
