# libFuzzer targets for everything in C++ that parses outside input. See docs/files.md.
if(NOT CMAKE_CXX_COMPILER_ID MATCHES "Clang")
  message(FATAL_ERROR "TAPER_FUZZ needs Clang: set CMAKE_CXX_COMPILER=clang++")
endif()

# Each has its own instrumented copy of the sources that it tests, and takes the rest from the library.
function(taper_fuzzer name)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/src/)
  add_executable(fuzz_${name} ${name}.cpp ${ARGN})
  taper_compile_options(fuzz_${name})
  set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
  target_compile_options(fuzz_${name} PRIVATE -g ${sanitizers})
  target_link_options(fuzz_${name} PRIVATE ${sanitizers})
  target_include_directories(fuzz_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(fuzz_${name} PRIVATE taper::taper taper_dependencies)
  add_dependencies(fuzzers fuzz_${name})
endfunction()

add_custom_target(fuzzers)
taper_fuzzer(einsum ops/einsum.cpp ops/einsum_equation.cpp)
taper_fuzzer(npy io/npy.cpp io/encoding.cpp)
taper_fuzzer(safetensors io/safetensors.cpp io/encoding.cpp)
