find_package(Threads REQUIRED)
find_package(hwy REQUIRED)
find_library(SLEEF_LIBRARY sleef REQUIRED)
find_package(fmt REQUIRED)

add_library(taper_dependencies INTERFACE)
target_link_libraries(taper_dependencies INTERFACE
  Threads::Threads hwy::hwy hwy::hwy_contrib ${SLEEF_LIBRARY} fmt::fmt ${CMAKE_DL_LIBS})
