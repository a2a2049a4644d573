# libFuzzer targets for everything in C++ that parses outside input. See docs/testing.md.
# Each has its own instrumented copy of the sources that it tests, and takes the rest from the library.
function(taper_fuzzer name)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/src/)
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL ${name}.cpp ${ARGN})
  taper_compile_options(fuzz_${name})
  target_compile_options(fuzz_${name} PRIVATE -O1 -fsanitize=fuzzer)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  target_include_directories(fuzz_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(fuzz_${name} PRIVATE taper::taper taper_dependencies)
  add_dependencies(fuzzers fuzz_${name})
endfunction()

add_custom_target(fuzzers)
taper_fuzzer(einsum ops/linalg/einsum.cpp ops/linalg/einsum_equation.cpp)
taper_fuzzer(npy io/npy.cpp io/encoding.cpp)
taper_fuzzer(safetensors io/safetensors.cpp io/encoding.cpp)
taper_fuzzer(program export/exported_program.cpp export/format/container.cpp
             export/format/operations.cpp export/format/reader.cpp)
