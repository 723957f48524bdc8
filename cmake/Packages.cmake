# What `cpack` makes of the install rules: a .deb and a tarball.
set(flavour cpu)
if(VISOPS_WITH_CUDA)
  set(flavour cuda${CUDAToolkit_VERSION_MAJOR})
  # NVIDIA's package of cuBLASLt. Without it, only the kernels that use it are left out.
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS libcublas-${CUDAToolkit_VERSION_MAJOR}-${CUDAToolkit_VERSION_MINOR})
endif()

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PACKAGE_VERSION ${PROJECT_VERSION})
set(CPACK_PACKAGE_CONTACT "The visops developers")
set(CPACK_PACKAGE_DESCRIPTION "The shared and static libraries, their headers, visops-tune and tuned databases.")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_PACKAGE_FILE_NAME visops-${PROJECT_VERSION}-${flavour}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_STRIP_FILES ON)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_RELEASE 1${flavour})
set(CPACK_DEBIAN_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# dpkg-shlibdeps sees the functions that are called, but not that the schema has STRICT tables.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libsqlite3-0 (>= 3.37)")
# For linking the static library.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libhwloc-dev, libsqlite3-dev, pkg-config")
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
include(CPack)
