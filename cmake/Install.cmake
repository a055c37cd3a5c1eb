# The library, its headers, and what find_package(lowtide) reads.
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/lowtide)
install(TARGETS lowtide EXPORT lowtide)
if(TARGET lowtide_malloc)
  install(TARGETS lowtide_malloc LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/lowtide TYPE INCLUDE)
install(EXPORT lowtide NAMESPACE lowtide:: FILE lowtideConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(lowtideConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/lowtideConfigVersion.cmake DESTINATION ${package_dir})
