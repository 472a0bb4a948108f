# cmake -B build -DCMAKE_PREFIX_PATH="$(python -c 'import upslope; print(upslope.__path__[0])')"
cmake_minimum_required(VERSION 3.22)
project(cpp_function CXX)

find_package(upslope REQUIRED)
add_executable(cube cube.cpp)
target_link_libraries(cube PRIVATE upslope::upslope)
