# Builds libraries for the wheels from Debian's source packages, which lie in SOURCES. conda-forge
# lacks some of them, and its builds of the others need a newer C++ runtime than glibc 2.28 came with.
cmake_minimum_required(VERSION 3.22)
project(wheel_libraries LANGUAGES C CXX)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_COMPILER_LAUNCHER ccache)
add_compile_options(-w -O2 -DNDEBUG)
include_directories(${CMAKE_INSTALL_PREFIX}/include)

# add(<name> STATIC|SHARED <source package> SOURCES <globs> HEADERS <folder> <where they go>)
function(add name kind package)
  cmake_parse_arguments(PARSE_ARGV 3 library "" "" "SOURCES;HEADERS")
  file(GLOB folder LIST_DIRECTORIES true ${SOURCES}/${package}-*)
  list(TRANSFORM library_SOURCES PREPEND ${folder}/)
  file(GLOB sources ${library_SOURCES})
  add_library(${name} ${kind} ${sources})
  target_include_directories(${name} BEFORE PRIVATE ${folder} ${folder}/include)
  install(TARGETS ${name} DESTINATION lib)
  if(library_HEADERS)
    list(POP_FRONT library_HEADERS from to)
    install(DIRECTORY ${folder}/${from} DESTINATION ${to} FILES_MATCHING PATTERN *.h)
  endif()
endfunction()

add(fmt STATIC fmtlib SOURCES src/format.cc HEADERS include/ include)
add(xxhash STATIC xxhash SOURCES xxhash.c HEADERS ./ include)
add(yuv STATIC libyuv SOURCES source/*.cc HEADERS include/ include)
add(hwy STATIC highway SOURCES hwy/aligned_allocator.cc hwy/per_target.cc hwy/print.cc hwy/targets.cc
    HEADERS hwy include)
add(hwy_contrib STATIC highway SOURCES hwy/contrib/sort/vqsort*.cc)
# The kernels never choose these targets, and the sorter follows their choice.
target_compile_definitions(hwy_contrib PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_ARCH_ARM?HWY_NEON-1:(HWY_AVX3-1)|HWY_SSSE3)")

add(minizip SHARED minizip SOURCES ioapi.c unzip.c HEADERS ./ include/minizip)
target_link_libraries(minizip PRIVATE ${CMAKE_INSTALL_PREFIX}/lib/libz.so)

# It is shared, so that a user can replace it, as its licence (LGPL) asks.
add(exif SHARED libexif SOURCES libexif/*.c libexif/*/*.c HEADERS libexif include)
file(WRITE ${PROJECT_BINARY_DIR}/config.h "#define HAVE_LOCALTIME_R 1\n#define GETTEXT_PACKAGE 0\n")
foreach(folder ${PROJECT_BINARY_DIR} ${CMAKE_INSTALL_PREFIX}/include)
  file(WRITE ${folder}/libexif/_stdint.h "#include <stdint.h>\n")
endforeach()
target_include_directories(exif PRIVATE ${PROJECT_BINARY_DIR})
target_link_libraries(exif PRIVATE m)

file(GLOB protobuf LIST_DIRECTORIES true ${SOURCES}/protobuf-*)
set(protobuf_BUILD_TESTS OFF CACHE BOOL "")
set(protobuf_WITH_ZLIB OFF CACHE BOOL "")
add_subdirectory(${protobuf} protobuf EXCLUDE_FROM_ALL)
add_custom_target(protobuf ALL DEPENDS libprotobuf-lite)
install(FILES $<TARGET_FILE:libprotobuf-lite> DESTINATION lib)
install(DIRECTORY ${protobuf}/src/google DESTINATION include FILES_MATCHING PATTERN *.h PATTERN *.inc)

add_library(streams STATIC streams.cpp)
install(TARGETS streams DESTINATION lib)
