cmake_minimum_required(VERSION 3.22)

file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(upslope VERSION ${version} LANGUAGES C CXX)

option(UPSLOPE_PYTHON "Build the Python module" ON)
option(UPSLOPE_TESTS "Build the C++ tests" OFF)
set(UPSLOPE_STUBS "" CACHE PATH "A folder of finished type stubs, for a module that cannot run here")
set(UPSLOPE_SANITIZERS "" CACHE STRING "What to pass to -fsanitize=")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# An installed Upslope must still find the libraries that it took from outside the system's folders.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON CACHE BOOL "Record the folders of linked libraries")
# Only the kernels gain from -O3, and it slows the build.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
add_compile_options(-Wall -Wextra -Werror=switch -Wno-missing-field-initializers -fno-semantic-interposition)
# A RUNPATH would hide the folders that conda's Python names. The system's C++ library would then
# be loaded, and be too old for a conda package that is imported later.
add_link_options(LINKER:--disable-new-dtags)
if(UPSLOPE_SANITIZERS)
  add_compile_options(-O1 -g1 -fsanitize=${UPSLOPE_SANITIZERS} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${UPSLOPE_SANITIZERS})
endif()

find_program(CCACHE ccache)
if(CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  # Without these two settings, ccache refuses files that use a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_DEPEND=1 CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE})
endif()

# The build tree has the layout of the installed Python package, so it can be used in place.
set(UPSLOPE_PACKAGE_DIR ${PROJECT_BINARY_DIR}/package/upslope)

file(MAKE_DIRECTORY ${UPSLOPE_PACKAGE_DIR})

include(cmake/Dependencies.cmake)
add_subdirectory(src)
if(UPSLOPE_PYTHON)
  add_subdirectory(python)
endif()
if(UPSLOPE_TESTS)
  add_subdirectory(tests)
endif()
include(cmake/BuildSpeed.cmake)
