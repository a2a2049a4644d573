find_package(benchmark REQUIRED)

add_executable(microbenchmarks EXCLUDE_FROM_ALL micro.cpp)
taper_compile_options(microbenchmarks)
target_link_libraries(microbenchmarks PRIVATE taper::taper benchmark::benchmark_main)
