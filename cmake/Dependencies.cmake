# Finds every library, and names all that are missing at once. A library and its generator come from
# the prefix of its headers, since an active conda environment may hold another release of either.

if(UPSLOPE_PYTHON)
  find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
else()
  find_package(Python 3.10 QUIET COMPONENTS Interpreter)
endif()
find_package(Threads REQUIRED)

set(missing "")
if(NOT Python_FOUND)
  list(APPEND missing python3-dev)
endif()

# Defines the target system::<name>. Without a library, it is headers only.
function(find_system_library name package header)
  find_path(${name}_INCLUDE_DIR ${header})
  cmake_path(GET ${name}_INCLUDE_DIR PARENT_PATH prefix)
  set(library "")
  if(ARGN)
    set(CMAKE_PREFIX_PATH ${prefix} ${CMAKE_PREFIX_PATH})
    find_library(${name}_LIBRARY ${ARGN})
    set(library ${${name}_LIBRARY})
  endif()
  if(NOT ${name}_INCLUDE_DIR OR (ARGN AND NOT library))
    set(missing ${missing} ${package} PARENT_SCOPE)
    return()
  endif()
  add_library(system::${name} INTERFACE IMPORTED GLOBAL)
  target_include_directories(system::${name} SYSTEM INTERFACE ${${name}_INCLUDE_DIR})
  target_link_libraries(system::${name} INTERFACE ${library})
endfunction()

function(find_generator variable package program library)
  cmake_path(GET ${library}_INCLUDE_DIR PARENT_PATH prefix)
  find_program(${variable} ${program} PATHS ${prefix}/bin NO_DEFAULT_PATH)
  find_program(${variable} ${program})
  if(NOT ${variable})
    set(missing ${missing} ${package} PARENT_SCOPE)
  endif()
endfunction()

find_system_library(clblast libclblast-dev clblast_c.h)
find_system_library(cli11 libcli11-dev CLI/CLI.hpp)
find_system_library(exif libexif-dev libexif/exif-data.h exif)
find_system_library(flatbuffers libflatbuffers-dev flatbuffers/flatbuffers.h)
find_system_library(fmt libfmt-dev fmt/format.h fmt)
find_system_library(highway libhwy-dev hwy/highway.h hwy)
find_system_library(highway_sort libhwy-dev hwy/contrib/sort/vqsort.h hwy_contrib)
find_system_library(jpeg libjpeg-dev jpeglib.h jpeg)
find_system_library(json nlohmann-json3-dev nlohmann/json.hpp)
find_system_library(minizip libminizip-dev minizip/unzip.h minizip)
find_system_library(opencl opencl-c-headers CL/cl.h)
find_system_library(png libpng-dev png.h png)
find_system_library(protobuf libprotobuf-dev google/protobuf/message_lite.h protobuf-lite)
find_system_library(stb libstb-dev stb/stb_image.h)
find_system_library(webp libwebp-dev webp/decode.h webp)
find_system_library(webp_demux libwebp-dev webp/demux.h webpdemux)
find_system_library(xxhash libxxhash-dev xxhash.h xxhash)
find_system_library(yuv libyuv-dev libyuv.h yuv)
find_generator(FLATC flatbuffers-compiler flatc flatbuffers)
find_generator(PROTOC protobuf-compiler protoc protobuf)
if(UPSLOPE_TESTS)
  find_system_library(gtest libgtest-dev gtest/gtest.h gtest)
endif()

if(missing)
  list(REMOVE_DUPLICATES missing)
  list(JOIN missing " " missing)
  message(FATAL_ERROR "Upslope needs packages that are missing. On Debian or Ubuntu, run:\n"
                      "  sudo apt-get install ${missing}\n")
endif()

# From release 22 on, protobuf also needs Abseil, which its .pc file lists.
find_package(PkgConfig QUIET)
cmake_path(REPLACE_FILENAME protobuf_LIBRARY pkgconfig OUTPUT_VARIABLE descriptions)
if(PkgConfig_FOUND AND EXISTS ${descriptions}/protobuf-lite.pc)
  set(ENV{PKG_CONFIG_PATH} "${descriptions}:$ENV{PKG_CONFIG_PATH}")
  set(PKG_CONFIG_USE_CMAKE_PREFIX_PATH OFF)
  pkg_check_modules(protobuf_lite QUIET IMPORTED_TARGET protobuf-lite>=22)
  if(protobuf_lite_FOUND)
    target_link_libraries(system::protobuf INTERFACE PkgConfig::protobuf_lite)
  endif()
endif()

# Stops unless the header that a generator writes for a small schema compiles with its library's.
function(check_generator variable library schema_name schema header)
  set(folder ${PROJECT_BINARY_DIR}/CMakeFiles/check_${library})
  file(REMOVE_RECURSE ${folder})
  file(WRITE ${folder}/${schema_name} "${schema}")
  file(WRITE ${folder}/check.cpp "#include \"${header}\"\n")
  execute_process(COMMAND ${${variable}} ${ARGN} ${schema_name} WORKING_DIRECTORY ${folder}
                  OUTPUT_QUIET ERROR_QUIET)
  set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
  try_compile(${variable}_FITS ${folder}/build ${folder}/check.cpp LINK_LIBRARIES system::${library})
  if(NOT ${variable}_FITS)
    set(program ${${variable}})
    unset(${variable} CACHE)
    message(FATAL_ERROR "${program} does not match the ${library} headers in "
                        "${${library}_INCLUDE_DIR}. Install both from one release, or name the "
                        "matching program with -D${variable}=PATH.\n")
  endif()
endfunction()

check_generator(FLATC flatbuffers check.fbs "table Check { size: int; }" check_generated.h --cpp)
check_generator(PROTOC protobuf check.proto "syntax = 'proto3'; message Check { int32 size = 1; }"
                check.pb.h --cpp_out=lite:.)

# Sets `variable` to the folder of an installed Python package, without importing it.
function(find_python_package variable package)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "import importlib.util as u; print(u.find_spec('${package}').submodule_search_locations[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(NOT folder)
    message(FATAL_ERROR "Upslope's build needs a Python package that is missing. Run:\n"
                        "  ${Python_EXECUTABLE} -m pip install ${package}\n")
  endif()
  set(${variable} ${folder} PARENT_SCOPE)
endfunction()
