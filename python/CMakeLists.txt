find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB_RECURSE module_sources CONFIGURE_DEPENDS module/*.cpp)
nanobind_add_module(_C NOMINSIZE NB_SUPPRESS_WARNINGS ${module_sources})
taper_compile_options(_C)
target_include_directories(_C PRIVATE module ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(_C PRIVATE taper::taper)

if(SKBUILD)
  set_target_properties(_C PROPERTIES INSTALL_RPATH $ORIGIN)
  install(TARGETS _C taper LIBRARY DESTINATION taper COMPONENT python)
else()
  # Beside the package's sources, so that the checkout itself can be imported.
  set_target_properties(_C PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/taper)
endif()
