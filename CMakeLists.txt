cmake_minimum_required(VERSION 3.22)
project(visops DESCRIPTION "Tuned vision operators for CUDA and the CPU" LANGUAGES C)

# Not given to project(), which would lend it to a parent that has no version of its own.
file(STRINGS include/visops/status.h version_line REGEX "define VISOPS_VERSION ")
string(REGEX MATCH "[0-9][0-9.]+" PROJECT_VERSION "${version_line}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/visops/status.h)

option(VISOPS_CUDA "Build the CUDA kernels if nvcc is found" ON)
option(VISOPS_ONE_ARCHITECTURE "Compile only for this machine's GPU, or for sm_90 without one" OFF)
set(VISOPS_SANITIZE "" CACHE STRING "address (with undefined behaviour), thread, or fuzzer (clang only)")
option(VISOPS_WERROR "Treat warnings as errors" OFF)
option(VISOPS_TOOLS "Build visops-tune, the examples and the benchmark's program" ${PROJECT_IS_TOP_LEVEL})
option(VISOPS_MODELS "With the tools, build visops-model, which needs stb" ON)
option(VISOPS_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(VISOPS_INSTALL "Add the install rules" ${PROJECT_IS_TOP_LEVEL})

include(cmake/Toolchain.cmake)
include(cmake/Kernels.cmake)

find_package(Threads REQUIRED)
find_package(SQLite3 3.37 REQUIRED)
set(sqlite_target SQLite3::SQLite3)
if(NOT TARGET ${sqlite_target})
  set(sqlite_target SQLite::SQLite3) # the only name in older CMake, which newer CMake deprecates
endif()
find_package(PkgConfig REQUIRED)
pkg_check_modules(visops_hwloc REQUIRED IMPORTED_TARGET hwloc>=2.0)

# The library's objects. The tuner and the tests link them directly, to reach the internals.
file(GLOB sources CONFIGURE_DEPENDS core/*.c db/*.c plans/*.c plans/*/*.c programs/*.c
     kernels/*.c kernels/ops/*/*.c)
add_library(visops_objects OBJECT ${sources} arch/affinity.c arch/cpu.c arch/device.c arch/float_mode.c
            arch/host.c arch/parallel.c arch/pool.c arch/quota.c arch/rendezvous.c arch/threads.c
            arch/torch_team.c)
target_link_libraries(visops_objects PUBLIC visops_internal Threads::Threads ${sqlite_target}
                      PkgConfig::visops_hwloc m ${CMAKE_DL_LIBS})

file(GLOB cpu_kernels CONFIGURE_DEPENDS kernels/cpu/*.c kernels/cpu/*/*.c kernels/ops/*/cpu/*.c)
visops_cpu_kernels(kernel_objects ${cpu_kernels})

if(VISOPS_WITH_CUDA)
  file(GLOB_RECURSE cuda_kernels CONFIGURE_DEPENDS kernels/*.cu kernels/cuda/*.c kernels/gemm/*.c)
  visops_allow_cubs_exceptions(${cuda_kernels})
  set(hopper_kernels ${cuda_kernels})
  list(FILTER hopper_kernels INCLUDE REGEX "/sm90a_[^/]*$")
  list(REMOVE_ITEM cuda_kernels ${hopper_kernels})
  target_sources(visops_objects PRIVATE arch/cuda.c arch/cublaslt.c arch/stream.c ${cuda_kernels})
  # Not for the CPU kernels, whose objects then serve a build with CUDA and one without.
  target_compile_definitions(visops_objects PUBLIC VO_WITH_CUDA)
  target_link_libraries(visops_objects PUBLIC CUDA::cudart_static)
  add_library(visops_hopper OBJECT ${hopper_kernels})
  target_link_libraries(visops_hopper PRIVATE visops_internal)
  target_compile_definitions(visops_hopper PRIVATE VO_WITH_CUDA)
  set_target_properties(visops_hopper PROPERTIES CUDA_ARCHITECTURES 90a-real)
  list(APPEND kernel_objects $<TARGET_OBJECTS:visops_hopper>)
else()
  target_sources(visops_objects PRIVATE arch/no_cuda.c)
endif()

add_library(visops SHARED ${kernel_objects})
add_library(visops::visops ALIAS visops)
target_link_libraries(visops PRIVATE visops_objects)
target_include_directories(visops PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_options(visops PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map")
# The ABI only grows, so the soname never changes.
set_target_properties(visops PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)

include(cmake/Static.cmake)

if(VISOPS_TOOLS OR VISOPS_TESTS)
  pkg_check_modules(cjson REQUIRED IMPORTED_TARGET libcjson)
  file(GLOB tuner_sources CONFIGURE_DEPENDS tuner/*.c)
  add_library(visops_tuner STATIC ${tuner_sources} ${kernel_objects})
  target_link_libraries(visops_tuner PUBLIC visops_objects)
  if(VISOPS_WITH_CUDA)
    target_sources(visops_tuner PRIVATE tuner/probe_cuda.cu)
  endif()

  file(GLOB cli_sources CONFIGURE_DEPENDS tuner/cli/*.c)
  add_executable(visops-tune ${cli_sources})
  target_link_libraries(visops-tune PRIVATE visops_tuner PkgConfig::cjson)
endif()

if(VISOPS_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

if(VISOPS_TOOLS)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()

if(SKBUILD_PROJECT_NAME STREQUAL "visops")
  include(cmake/Wheel.cmake)
elseif(VISOPS_INSTALL)
  include(cmake/Install.cmake)
  if(PROJECT_IS_TOP_LEVEL)
    include(cmake/Packages.cmake)
  endif()
endif()
