add_executable(visops-overhead overhead.c)
target_link_libraries(visops-overhead PRIVATE visops_tuner PkgConfig::cjson)

if(VISOPS_TESTS)
  add_test(NAME bench.overhead COMMAND visops-overhead ${CMAKE_CURRENT_SOURCE_DIR}/overhead.txt)
endif()
