# Finds CUDA, and defines the flags: visops_warnings for all code, visops_internal for the code that
# sees past the public headers.

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
# The static library's names can be made local only in machine code.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()
# The programs lie beside libvisops.so, and find it there even in a copy of the folder.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
# Installed files keep finding a hwloc or SQLite that lies outside the system's folders.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

include(${CMAKE_CURRENT_LIST_DIR}/Architectures.cmake)

set(VISOPS_WITH_CUDA OFF)
if(VISOPS_CUDA)
  find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin)
  if(CMAKE_CUDA_COMPILER)
    set(VISOPS_WITH_CUDA ON)
  else()
    message(STATUS "No nvcc: building for the CPU only")
  endif()
endif()

if(VISOPS_WITH_CUDA)
  # A parent that enables CUDA later relies on the default that this caches. It is not a choice.
  if(NOT PROJECT_IS_TOP_LEVEL AND NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
    enable_language(CUDA)
    set(visops_unchosen_architecture ${CMAKE_CUDA_ARCHITECTURES} CACHE INTERNAL "")
  endif()
  string(COMPARE EQUAL "${CMAKE_CUDA_ARCHITECTURES}" "${visops_unchosen_architecture}" unchosen)

  if(unchosen AND VISOPS_ONE_ARCHITECTURE)
    execute_process(COMMAND nvidia-smi --id=0 --query-gpu=compute_cap --format=csv,noheader
                    OUTPUT_VARIABLE capability ERROR_QUIET)
    if(capability MATCHES "^([0-9]+)\\.([0-9])")
      set(CMAKE_CUDA_ARCHITECTURES ${CMAKE_MATCH_1}${CMAKE_MATCH_2}-real)
    else()
      set(CMAKE_CUDA_ARCHITECTURES 90-real)
    endif()
  elseif(unchosen)
    execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known
                    COMMAND_ERROR_IS_FATAL ANY)
    visops_release_architectures(CMAKE_CUDA_ARCHITECTURES ${CMAKE_SYSTEM_PROCESSOR} "${known}")
  endif()
  set(CMAKE_CUDA_STANDARD 17)
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  enable_language(CUDA)
  find_package(CUDAToolkit 12.6 REQUIRED)
  # cuBLASLt is opened by name at run time; in the build tree, the toolkit's own copy is found.
  list(APPEND CMAKE_BUILD_RPATH ${CUDAToolkit_LIBRARY_DIR})
  message(STATUS "CUDA architectures: ${CMAKE_CUDA_ARCHITECTURES}")
endif()

# A launcher that is already set, even to nothing, stays. With a base folder, checkouts share results.
find_program(VISOPS_CCACHE ccache)
if(VISOPS_CCACHE AND PROJECT_IS_TOP_LEVEL)
  set(base_folder CCACHE_BASEDIR=${PROJECT_SOURCE_DIR})
  if(NOT DEFINED CMAKE_C_COMPILER_LAUNCHER)
    set(CMAKE_C_COMPILER_LAUNCHER env ${base_folder} ${VISOPS_CCACHE})
  endif()
  # nvcc -E shows the code of one architecture only, so ccache must go by the files instead.
  if(NOT DEFINED CMAKE_CUDA_COMPILER_LAUNCHER)
    set(CMAKE_CUDA_COMPILER_LAUNCHER env ${base_folder} CCACHE_DEPEND=1 ${VISOPS_CCACHE})
  endif()
endif()

# visops_search_for_cublaslt(<target> <folder>...): once installed, these and then the toolkit's.
function(visops_search_for_cublaslt target)
  if(VISOPS_WITH_CUDA)
    set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH ${ARGN} ${CUDAToolkit_LIBRARY_DIR})
  endif()
  # Or CMake would pad the build's run path with empty entries, which mean the current folder.
  set_property(TARGET ${target} PROPERTY BUILD_WITH_INSTALL_RPATH ON)
endfunction()

add_library(visops_warnings INTERFACE)
target_compile_options(visops_warnings INTERFACE
  "$<$<COMPILE_LANGUAGE:C>:-Wall;-Wextra;-Wpedantic;-Wshadow;-Wconversion;-Wmissing-prototypes>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers>")
if(VISOPS_WERROR)
  target_compile_options(visops_warnings INTERFACE
    "$<$<COMPILE_LANGUAGE:C>:-Werror>" "$<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings>")
endif()

if(VISOPS_SANITIZE)
  set(address -fsanitize=address -fsanitize=undefined -fsanitize=float-cast-overflow
              -fno-sanitize-recover=all)
  set(thread -fsanitize=thread)
  set(fuzzer ${address} -fsanitize=fuzzer-no-link)
  if(NOT VISOPS_SANITIZE MATCHES "^(address|thread|fuzzer)$")
    message(FATAL_ERROR "VISOPS_SANITIZE must be address, thread or fuzzer")
  endif()
  set(sanitizers ${${VISOPS_SANITIZE}})
  add_compile_options("$<$<COMPILE_LANGUAGE:C>:${sanitizers}>")
  add_link_options(${sanitizers})
  add_compile_definitions($<$<STREQUAL:${VISOPS_SANITIZE},fuzzer>:VO_FUZZING>)
endif()

# No contraction: results must not depend on where a compiler chooses to fuse. No strict
# aliasing: descriptors and kernel states are stored as words and read as structs.
add_library(visops_internal INTERFACE)
target_link_libraries(visops_internal INTERFACE visops_warnings)
target_include_directories(visops_internal INTERFACE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(visops_internal INTERFACE _GNU_SOURCE)
target_compile_options(visops_internal INTERFACE
  "$<$<COMPILE_LANGUAGE:C>:-ffp-contract=off;-fno-math-errno;-fno-strict-aliasing>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-fmad=false;-Xcompiler=-fno-exceptions,-fno-strict-aliasing>")
# Most of the library is GPU code, which the driver unpacks as it loads it.
target_compile_options(visops_internal INTERFACE $<$<COMPILE_LANGUAGE:CUDA>:-Xfatbin=-compress-all>)
# GCC makes CUB's inline variables "unique" symbols, which objcopy cannot make local in libvisops.a.
if(NOT CMAKE_CUDA_HOST_COMPILER MATCHES clang)
  target_compile_options(visops_internal INTERFACE $<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-fno-gnu-unique>)
endif()
