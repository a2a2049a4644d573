# `cmake --install`, after which `find_package(taper)` gives the target taper::taper.
include(CMakePackageConfigHelpers)

set(taper_package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/taper)
install(TARGETS taper EXPORT taper)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/taper TYPE INCLUDE)
# All dependencies are private to the shared library, so the targets are the whole package.
install(EXPORT taper NAMESPACE taper:: FILE taperConfig.cmake DESTINATION ${taper_package_folder})
write_basic_package_version_file(taperConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/taperConfigVersion.cmake DESTINATION ${taper_package_folder})
