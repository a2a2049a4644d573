find_package(Threads REQUIRED)
find_package(hwy REQUIRED)
find_library(SLEEF_LIBRARY sleef REQUIRED)
find_path(SLEEF_INCLUDE_DIR sleef.h REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Boost CONFIG REQUIRED)
find_package(ZLIB REQUIRED)
# LAPACK and OpenCL are not linked: they are loaded on first use.
find_path(OPENCL_INCLUDE_DIR CL/cl.h REQUIRED)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  find_path(XBYAK_INCLUDE_DIR xbyak/xbyak.h REQUIRED)
endif()

add_library(taper_dependencies INTERFACE)
target_link_libraries(taper_dependencies INTERFACE
  Threads::Threads hwy::hwy hwy::hwy_contrib ${SLEEF_LIBRARY} ${CMAKE_DL_LIBS})
target_include_directories(taper_dependencies SYSTEM INTERFACE ${SLEEF_INCLUDE_DIR} ${OPENCL_INCLUDE_DIR}
  ${XBYAK_INCLUDE_DIR})
target_link_libraries(taper_dependencies INTERFACE nlohmann_json::nlohmann_json Boost::headers ZLIB::ZLIB)
