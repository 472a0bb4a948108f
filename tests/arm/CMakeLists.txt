# The kernel tests alone, for `make test-arm`. Highway is the one library that they need for Arm.
cmake_minimum_required(VERSION 3.22)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
project(arm_tests LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 20)

set(root ${PROJECT_SOURCE_DIR}/../..)
set(gtest /usr/src/googletest/googletest)
include(${root}/cmake/KernelFlags.cmake)
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ${root}/src/kernels/cpu/*.cpp)
file(GLOB_RECURSE ops CONFIGURE_DEPENDS ${root}/src/ops/*.cpp)
file(GLOB sources CONFIGURE_DEPENDS ${root}/src/core/*.cpp ${root}/src/kernels/*.cpp
     ${root}/src/kernels/gpu/*.cpp ${root}/tests/kernels/*_test.cpp)

include_directories(${root}/include ${root}/src SYSTEM ${gtest} ${gtest}/include)
add_compile_definitions(FMT_HEADER_ONLY XXH_INLINE_ALL)
add_library(kernels OBJECT ${kernels})
target_compile_options(kernels PRIVATE -O3)
set_kernel_flags(kernels)
add_executable(arm_tests ${sources} ${ops} ${root}/tests/main.cpp ${gtest}/src/gtest-all.cc)
target_link_libraries(arm_tests PRIVATE kernels hwy_contrib hwy)
