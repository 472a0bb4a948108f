add_library(fuzz_targets OBJECT EXCLUDE_FROM_ALL fuzz/targets.cpp ../src/cli/arguments.cpp)
target_include_directories(fuzz_targets PUBLIC .)
target_include_directories(fuzz_targets SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/src/generated)
target_link_libraries(fuzz_targets PUBLIC upslope_internal ascendcl system::cli11 system::xxhash)
target_compile_options(fuzz_targets PRIVATE -O0)
add_dependencies(fuzz_targets graph)

# It links only where UPSLOPE_SANITIZERS has fuzzer-no-link.
add_executable(upslope_fuzzer EXCLUDE_FROM_ALL fuzz/fuzzer.cpp fuzz/mutations.cpp)
target_link_libraries(upslope_fuzzer PRIVATE fuzz_targets)
target_link_options(upslope_fuzzer PRIVATE -fsanitize=fuzzer)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(upslope_tests EXCLUDE_FROM_ALL main.cpp ${sources})
target_compile_definitions(upslope_tests PRIVATE UPSLOPE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(upslope_tests PRIVATE fuzz_targets abi acl_dvpp ascendcl system::gtest Threads::Threads)
target_compile_options(upslope_tests PRIVATE -O1)

# Links ops without the layers above it. That fails if an operator calls into autograd through a
# public header, which the include paths cannot prevent. Sanitized builds skip it, because they
# leave their runtime's symbols undefined.
if(NOT UPSLOPE_SANITIZERS)
  add_library(ops_alone MODULE EXCLUDE_FROM_ALL)
  target_link_libraries(ops_alone PRIVATE core kernels ops)
  target_link_options(ops_alone PRIVATE LINKER:--no-undefined)
  add_dependencies(upslope_tests ops_alone)
endif()

# Built here only so that clang-tidy knows its flags; a test builds it as a user would.
add_executable(cube_example EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/examples/cpp_function/cube.cpp)
target_link_libraries(cube_example PRIVATE upslope_internal)

# Likewise. pip's nvidia-cuda-runtime-cu12 has cuda.h.
add_library(cuda_stand_in OBJECT EXCLUDE_FROM_ALL cuda/stand_in/cublas.cpp cuda/stand_in/driver.cpp)
target_include_directories(cuda_stand_in SYSTEM PRIVATE ${Python_SITELIB}/nvidia/cuda_runtime/include)

add_executable(acl_overhead EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/benchmarks/acl_overhead.cpp)
target_link_libraries(acl_overhead PRIVATE upslope_internal ascendcl)

# It has its own copy of the layers, whose calls to the thread pool it takes over.
get_target_property(layers upslope LINK_LIBRARIES)
add_executable(many_cores EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/benchmarks/many_cores.cpp)
target_include_directories(many_cores PRIVATE ../src ../include)
target_link_libraries(many_cores PRIVATE ${layers} system::fmt)
target_link_options(many_cores PRIVATE LINKER:--wrap=_ZN7upslope17count_usable_cpusEv
                    LINKER:--wrap=_ZN7upslope12parallel_forElNS_11FunctionRefIFvliEEE)
