# One program holds all the C suites, so that the kernels are linked once.
pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)
file(GLOB sources CONFIGURE_DEPENDS *.c ops/*.c)
add_executable(visops-tests ${sources})
target_link_libraries(visops-tests PRIVATE visops_tuner PkgConfig::cmocka PkgConfig::cjson)
set_target_properties(visops-tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(VISOPS_WITH_CUDA)
  target_sources(visops-tests PRIVATE sm80_kernel.cu)
  set_target_properties(visops-tests PROPERTIES CUDA_ARCHITECTURES 80-real)
endif()
add_dependencies(visops-tests visops) # the hosts suite loads and unloads it

# An sm_90 GPU then runs the older one's code paths, without waiting for the driver to compile them.
set(VISOPS_OLDER_CODE "" CACHE STRING "75 or 80: test that architecture's PTX, assembled for sm_90")
if(VISOPS_OLDER_CODE)
  if(NOT VISOPS_WITH_CUDA OR NOT VISOPS_OLDER_CODE MATCHES "^(75|80)$")
    message(FATAL_ERROR "VISOPS_OLDER_CODE needs CUDA, and must be 75 or 80")
  endif()
  set_target_properties(visops_objects PROPERTIES CUDA_ARCHITECTURES OFF)
  target_compile_options(visops_objects PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:-gencode=arch=compute_${VISOPS_OLDER_CODE},code=sm_90>")
  target_compile_definitions(visops-tests PRIVATE OLDER_CODE=${VISOPS_OLDER_CODE})
endif()

# A suite whose device is not there is reported as skipped.
function(visops_suite)
  string(JOIN . name ${ARGN})
  add_test(NAME ${name} COMMAND visops-tests ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 900)
endfunction()

foreach(suite dtypes lines references arguments typed binding contexts database selection tuner
              borrowing recording shipping)
  visops_suite(${suite})
  set_tests_properties(${suite} PROPERTIES TIMEOUT 120)
endforeach()
visops_suite(durability)
visops_suite(hosts)
visops_suite(threads)
foreach(isa portable avx2 avx512)
  visops_suite(races ${isa})
endforeach()

# Each operator has a suite of its own name.
set(operator_list ${PROJECT_SOURCE_DIR}/kernels/ops/list.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${operator_list})
file(READ ${operator_list} text)
string(REGEX MATCHALL "\n +X\\([a-z0-9_]+" operators "${text}")
list(TRANSFORM operators REPLACE ".*\\(" "")
if(NOT operators)
  message(FATAL_ERROR "found no operator in ${operator_list}")
endif()
foreach(device portable avx2 avx512 cuda)
  foreach(suite variants random launches extents operands sharing extremes ${operators})
    visops_suite(${suite} ${device})
  endforeach()
endforeach()
visops_suite(places cuda)
visops_suite(other_gpus cuda)
visops_suite(capture cuda)
visops_suite(crowding cuda)
visops_suite(defaults cuda)
if(VISOPS_OLDER_CODE)
  visops_suite(older_code cuda)
endif()

# The sanitizers would take long over these, which run no code of their own.
if(NOT VISOPS_SANITIZE)
  foreach(device portable avx2 avx512 cuda)
    visops_suite(ranges ${device})
  endforeach()
  visops_suite(mutants cpu)
  visops_suite(mutants cuda)
endif()

# These take up to 16 GB, so the CPU runs them once, in its best instruction set.
visops_suite(large cuda)
if(NOT VISOPS_SANITIZE)
  visops_suite(large cpu)
endif()

add_subdirectory(fuzz)
