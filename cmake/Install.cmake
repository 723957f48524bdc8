# What `cmake --install` writes. Its files find one another by relative paths, so the prefix can move.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(database_dir ${CMAKE_INSTALL_DATADIR}/visops)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/visops)

# visops_relative_path(<variable> <from> <to>): between two install folders.
function(visops_relative_path variable from to)
  cmake_path(ABSOLUTE_PATH from BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX})
  cmake_path(ABSOLUTE_PATH to BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX})
  cmake_path(RELATIVE_PATH to BASE_DIRECTORY ${from} OUTPUT_VARIABLE path)
  set(${variable} ${path} PARENT_SCOPE)
endfunction()

set_target_properties(visops_static PROPERTIES EXCLUDE_FROM_ALL OFF)
install(TARGETS visops EXPORT visops-shared INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS visops_static EXPORT visops-static INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/visops TYPE INCLUDE)
install(DIRECTORY databases/ DESTINATION ${database_dir})
visops_search_for_cublaslt(visops $ORIGIN)
if(VISOPS_TOOLS)
  install(TARGETS visops-tune)
  # The same folder as the library's, as a tuning holds for one version of cuBLASLt.
  visops_relative_path(libraries ${CMAKE_INSTALL_BINDIR} ${CMAKE_INSTALL_LIBDIR})
  visops_search_for_cublaslt(visops-tune $ORIGIN/${libraries})
endif()

configure_package_config_file(cmake/visops-config.cmake.in package/visops-config.cmake
                              INSTALL_DESTINATION ${package_dir} PATH_VARS database_dir
                              NO_SET_AND_CHECK_MACRO)
write_basic_package_version_file(package/visops-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/package/visops-config.cmake
              ${PROJECT_BINARY_DIR}/package/visops-config-version.cmake DESTINATION ${package_dir})
install(EXPORT visops-shared NAMESPACE visops:: DESTINATION ${package_dir})
install(EXPORT visops-static NAMESPACE visops:: DESTINATION ${package_dir})

set(pc_dir ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
visops_relative_path(pc_prefix ${pc_dir} ${CMAKE_INSTALL_PREFIX})
visops_relative_path(pc_libdir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_LIBDIR})
visops_relative_path(pc_includedir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_INCLUDEDIR})
visops_relative_path(pc_databasedir ${CMAKE_INSTALL_PREFIX} ${database_dir})
# Not Requires.private, which makes users of the shared library install hwloc's and SQLite's headers.
set(pc_private sqlite3 hwloc ${static_system_libraries})
list(JOIN pc_private " -l" pc_private)
configure_file(cmake/visops.pc.in package/visops.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/package/visops.pc DESTINATION ${pc_dir})
