# MPI is optional, so the little code that needs it is a plug-in, which libtaper loads from its own
# folder when a program asks for a process group.
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(NOT MPI_CXX_FOUND)
  message(STATUS "No MPI: taper::distributed will be unavailable")
  return()
endif()

add_library(taper_mpi MODULE src/distributed/mpi/plugin.cpp)
taper_compile_options(taper_mpi)
target_include_directories(taper_mpi PRIVATE src)
target_link_libraries(taper_mpi PRIVATE MPI::MPI_CXX)
add_dependencies(taper taper_mpi)
if(SKBUILD)
  install(TARGETS taper_mpi LIBRARY DESTINATION taper COMPONENT python)
else()
  install(TARGETS taper_mpi LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
