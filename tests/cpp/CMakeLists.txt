find_package(GTest REQUIRED)

# One program for each folder, so that working on one area builds only its tests.
add_custom_target(cpp_tests)
file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*.cpp)
foreach(source IN LISTS test_sources)
  cmake_path(GET source PARENT_PATH area)
  if(NOT TARGET test_${area})
    add_executable(test_${area} EXCLUDE_FROM_ALL main.cpp)
    taper_compile_options(test_${area})
    # Only the products' plain loops take longer to run than to optimise.
    target_compile_options(test_${area} PRIVATE $<IF:$<STREQUAL:${area},products>,-O2,-O0>)
    target_include_directories(test_${area} PRIVATE ${PROJECT_SOURCE_DIR}/src .)
    target_link_libraries(test_${area} PRIVATE taper::taper taper_dependencies GTest::gtest)
    add_test(NAME ${area} COMMAND test_${area})
    add_dependencies(cpp_tests test_${area})
  endif()
  target_sources(test_${area} PRIVATE ${source})
endforeach()

find_package(Eigen3 REQUIRED)
target_link_libraries(test_export PRIVATE Eigen3::Eigen)

foreach(area IN ITEMS kernels operators products)
  foreach(simd IN ITEMS avx2 portable)
    add_test(NAME ${area}_${simd} COMMAND test_${area})
    set_tests_properties(${area}_${simd} PROPERTIES ENVIRONMENT TAPER_SIMD=${simd})
  endforeach()
endforeach()
