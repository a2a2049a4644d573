# The builds of `make sanitize` and `make fuzz`. Compiling costs more than running the tests, so
# they are unoptimised and use precompiled headers.
if(NOT CMAKE_CXX_COMPILER_ID MATCHES "Clang")
  message(FATAL_ERROR "TAPER_SANITIZE needs Clang: set CMAKE_CXX_COMPILER=clang++")
endif()

add_compile_options(-g1 -fsanitize=${TAPER_SANITIZE} -fno-sanitize-recover=all
                    "SHELL:-Xclang -fno-pch-timestamp")
add_link_options(-fsanitize=${TAPER_SANITIZE} -fuse-ld=lld)

function(taper_precompile_headers)
  target_precompile_headers(taper PRIVATE <algorithm> <atomic> <cmath> <complex> <map> <mutex>
                            <unordered_map> [["primitives/families.h"]] [["taper/tensor/tensor.h"]])
  if(TARGET _C)
    target_precompile_headers(_C PRIVATE [["bind.h"]])
  endif()
  if(TARGET test_kernels)
    target_precompile_headers(test_kernels PRIVATE <gtest/gtest.h> <complex> <random> <thread>
                              [["taper/tensor/tensor.h"]])
    get_directory_property(programs DIRECTORY tests/cpp BUILDSYSTEM_TARGETS)
    list(REMOVE_ITEM programs cpp_tests test_kernels test_products)
    foreach(program IN LISTS programs)
      target_precompile_headers(${program} REUSE_FROM test_kernels)
    endforeach()
  endif()
endfunction()
cmake_language(DEFER CALL taper_precompile_headers)
