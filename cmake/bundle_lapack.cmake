# auditwheel copies into the wheel what its libraries link to, and libtaper does not link to LAPACK.
# This empty plug-in does, and libtaper looks for it in its own folder before any other LAPACK.
find_library(OPENBLAS_LIBRARY NAMES libopenblas.so.0 openblas REQUIRED)
file(CONFIGURE OUTPUT taper_lapack.cpp CONTENT "")
add_library(taper_lapack MODULE ${PROJECT_BINARY_DIR}/taper_lapack.cpp)
target_link_options(taper_lapack PRIVATE LINKER:--no-as-needed)
target_link_libraries(taper_lapack PRIVATE ${OPENBLAS_LIBRARY})
add_dependencies(taper taper_lapack)
install(TARGETS taper_lapack LIBRARY DESTINATION taper COMPONENT python)
