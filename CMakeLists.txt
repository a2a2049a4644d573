cmake_minimum_required(VERSION 3.25)
project(taper VERSION 0.1.0 LANGUAGES CXX)

option(TAPER_PYTHON "Build the Python module" OFF)
option(TAPER_MPI "Build the MPI plug-in, if MPI is installed" ON)
option(TAPER_BUNDLE_LAPACK "Link a plug-in to OpenBLAS, for auditwheel to put in the wheel" OFF)
option(TAPER_DEVELOPER "Build the tests, examples and benchmarks" OFF)
set(TAPER_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
if(TAPER_SANITIZE)
  include(cmake/sanitize.cmake)
endif()

# Settings for everything compiled here. Users of the library inherit none of them.
function(taper_compile_options target)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF VISIBILITY_INLINES_HIDDEN ON)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-missing-field-initializers
                         -fno-math-errno -fno-plt -fno-semantic-interposition)
  # GCC objects to SmallVector copying the unused part of its inline buffer.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  # Optimising glue code harder only makes the build slower and the library larger.
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O2>)
endfunction()

# Always shared: kernels register themselves, and a static link would drop them.
file(GLOB_RECURSE taper_sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER taper_sources EXCLUDE REGEX /src/distributed/mpi/)
add_library(taper SHARED ${taper_sources})
add_library(taper::taper ALIAS taper)
taper_compile_options(taper)
target_include_directories(taper
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE src)
target_link_libraries(taper PRIVATE taper_dependencies)
# Loops give the same bits wherever an element lies, so only the source may fuse a multiply and an
# add. GCC needs telling to vectorise plain loops of unknown length.
set(taper_loop_sources simd/*.cpp kernels/fft.cpp kernels/random.cpp nn/gelu.cpp nn/normalize.cpp
    special/vector_loops.cpp)
list(TRANSFORM taper_loop_sources PREPEND src/backends/cpu/)
file(GLOB taper_loop_sources CONFIGURE_DEPENDS ${taper_loop_sources})
set_source_files_properties(${taper_loop_sources} PROPERTIES SKIP_PRECOMPILE_HEADERS ON
  COMPILE_OPTIONS "-ffp-contract=off;$<$<CXX_COMPILER_ID:GNU>:-fvect-cost-model=dynamic>")
# A sanitizer's run-time library is linked to the program, so its symbols are undefined here.
if(NOT APPLE AND NOT TAPER_SANITIZE)
  target_link_options(taper PRIVATE LINKER:-Bsymbolic-functions LINKER:--no-undefined)
endif()

if(TAPER_MPI)
  include(cmake/mpi.cmake)
endif()
if(TAPER_BUNDLE_LAPACK)
  include(cmake/bundle_lapack.cmake)
endif()
if(NOT SKBUILD)
  include(cmake/install.cmake)
endif()
if(TAPER_PYTHON)
  add_subdirectory(python)
endif()
if(TAPER_DEVELOPER)
  enable_testing()
  add_subdirectory(tests/cpp)
  add_subdirectory(benchmarks)
  add_subdirectory(examples)
endif()
if(TAPER_SANITIZE MATCHES address)
  add_subdirectory(tests/fuzz)
endif()
