# visops-model sees what an engine sees: the public headers and libvisops.so, and nothing of CUDA.
find_path(stb_headers stb_image.h PATH_SUFFIXES stb REQUIRED)
find_library(stb_library NAMES libstb.a stb REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(visops-model ${sources})
target_compile_definitions(visops-model PRIVATE _XOPEN_SOURCE=700)
target_include_directories(visops-model SYSTEM PRIVATE ${stb_headers})
target_link_libraries(visops-model PRIVATE visops::visops visops_warnings PkgConfig::cjson
                      ${stb_library} m)
