find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)

file(GLOB_RECURSE module_sources CONFIGURE_DEPENDS module/*.cpp)
nanobind_add_module(_C NOMINSIZE NB_SUPPRESS_WARNINGS ${module_sources})
taper_compile_options(_C)
target_include_directories(_C PRIVATE module ${PROJECT_SOURCE_DIR}/src)
target_include_directories(_C SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR})
target_link_libraries(_C PRIVATE taper::taper)

if(SKBUILD)
  set(package_folder ${CMAKE_CURRENT_BINARY_DIR})
  set_target_properties(_C PROPERTIES INSTALL_RPATH $ORIGIN)
  install(TARGETS _C taper LIBRARY DESTINATION taper COMPONENT python)
  install(DIRECTORY ${package_folder}/_C DESTINATION taper COMPONENT python)
else()
  # Beside the package's sources, so that the checkout itself can be imported.
  set(package_folder ${CMAKE_CURRENT_SOURCE_DIR}/taper)
  if(TAPER_SANITIZE)
    set(package_folder ${CMAKE_CURRENT_BINARY_DIR}/taper)
  endif()
  set_target_properties(_C PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package_folder})
endif()

# The package attaches methods to Tensor, and the headers document the operators.
file(GLOB package_sources CONFIGURE_DEPENDS taper/*.py)
file(GLOB_RECURSE public_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/*.h)
set(write_stubs ${PROJECT_SOURCE_DIR}/tools/write_stubs.py)
add_custom_command(OUTPUT ${package_folder}/_C/__init__.pyi
  COMMAND Python::Interpreter -B ${write_stubs} $<TARGET_FILE:_C> ${package_folder}/_C
  DEPENDS _C ${write_stubs} ${package_sources}
          ${PROJECT_SOURCE_DIR}/tools/operator_summaries.py ${public_headers}
  COMMENT "Writing type stubs")
add_custom_target(python_stubs DEPENDS ${package_folder}/_C/__init__.pyi)
