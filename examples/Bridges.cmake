# The bridges to ONNX Runtime and ggml, and their tests. Each engine is the prefix's, so that none of
# the system's is mixed in.
find_path(onnxruntime_headers onnxruntime_c_api.h PATHS ${VISOPS_ENGINES}/include NO_DEFAULT_PATH
          PATH_SUFFIXES onnxruntime onnxruntime/core/session NO_CACHE REQUIRED)
foreach(name onnxruntime ggml-base ggml-cpu)
  find_library(${name}_library ${name} PATHS ${VISOPS_ENGINES}/lib NO_DEFAULT_PATH NO_CACHE REQUIRED)
endforeach()

add_library(visops_bridge_checks OBJECT bridge_checks.c)
target_link_libraries(visops_bridge_checks PUBLIC visops_example_support Threads::Threads
                      $<TARGET_OBJECTS:visops_example_support>)
target_include_directories(visops_bridge_checks PUBLIC .)
target_compile_definitions(visops_bridge_checks PUBLIC _DEFAULT_SOURCE)

# ONNX Runtime hands the bridge its functions, so that needs only the header.
add_library(visops_onnxruntime MODULE onnxruntime/bridge.c)
target_link_libraries(visops_onnxruntime PRIVATE visops::visops visops_warnings Threads::Threads)
target_include_directories(visops_onnxruntime SYSTEM PRIVATE ${onnxruntime_headers})
set_target_properties(visops_onnxruntime PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_executable(visops-test-onnxruntime onnxruntime/test.c onnxruntime/model.c
               onnxruntime/group_norms.c onnxruntime/times.c)
target_link_libraries(visops-test-onnxruntime PRIVATE visops_bridge_checks ${onnxruntime_library})
target_include_directories(visops-test-onnxruntime SYSTEM PRIVATE ${onnxruntime_headers})
target_compile_definitions(visops-test-onnxruntime PRIVATE
                           BRIDGE_LIBRARY="$<TARGET_FILE:visops_onnxruntime>")
add_dependencies(visops-test-onnxruntime visops_onnxruntime)

add_executable(visops-test-ggml ggml/test.c ggml/bridge.c)
target_link_libraries(visops-test-ggml PRIVATE visops_bridge_checks ${ggml-cpu_library}
                      ${ggml-base_library})
target_include_directories(visops-test-ggml SYSTEM PRIVATE ${VISOPS_ENGINES}/include)

if(VISOPS_TESTS)
  foreach(engine onnxruntime ggml)
    add_test(NAME bridges.${engine} COMMAND visops-test-${engine})
    set_tests_properties(bridges.${engine} PROPERTIES TIMEOUT 300
      ENVIRONMENT LSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/engine_leaks.txt)
  endforeach()
endif()
