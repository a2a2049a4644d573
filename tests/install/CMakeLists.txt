# A user's project. With TAPER_SOURCE it builds taper itself, and otherwise finds an installed one.
cmake_minimum_required(VERSION 3.25)
project(user LANGUAGES CXX)

if(TAPER_SOURCE)
  include(FetchContent)
  FetchContent_Declare(taper SOURCE_DIR ${TAPER_SOURCE})
  FetchContent_MakeAvailable(taper)
else()
  find_package(taper 0.1 REQUIRED)
endif()

add_executable(user user.cpp)
target_link_libraries(user PRIVATE taper::taper)
