file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(upslope_tests EXCLUDE_FROM_ALL main.cpp ${sources})
target_include_directories(upslope_tests PRIVATE .)
target_link_libraries(upslope_tests PRIVATE upslope_internal ascendcl system::gtest Threads::Threads)
target_compile_options(upslope_tests PRIVATE -O1)

# Built here only so that clang-tidy knows its flags; a test builds it as a user would.
add_executable(cube_example EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/examples/cpp_function/cube.cpp)
target_link_libraries(cube_example PRIVATE upslope_internal)

add_executable(acl_overhead EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/benchmarks/acl_overhead.cpp)
target_link_libraries(acl_overhead PRIVATE upslope_internal ascendcl)
