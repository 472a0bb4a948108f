set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

# Adds a folder of src/ to libupslope. It can include only itself and the layers that it USES.
function(add_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "USES;LIBRARIES;GENERATED")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cpp)
  declare_layer(${name} ${layer_USES})
  add_library(${name} OBJECT ${sources} ${layer_GENERATED})
  target_include_directories(${name} SYSTEM PRIVATE ${generated})
  target_link_libraries(${name} PRIVATE layer::${name} ${layer_LIBRARIES})
  set(layers ${layers} ${name} PARENT_SCOPE)
endfunction()

# Defines layer::<name>, which lets a target include that folder and the layers listed after it. Its
# include path holds a link to each of those folders, rather than all of src/.
function(declare_layer name)
  set(view ${PROJECT_BINARY_DIR}/src/layers/${name})
  file(MAKE_DIRECTORY ${view})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/src/${name} ${view}/${name} SYMBOLIC)
  add_library(${name}_headers INTERFACE)
  add_library(layer::${name} ALIAS ${name}_headers)
  target_include_directories(${name}_headers INTERFACE ${view} ${PROJECT_SOURCE_DIR}/include)
  list(TRANSFORM ARGN PREPEND layer:: OUTPUT_VARIABLE used)
  target_link_libraries(${name}_headers INTERFACE ${used} system::fmt)
endfunction()

add_custom_command(
  OUTPUT ${generated}/om_generated.h
  COMMAND ${FLATC} --cpp --scoped-enums -o ${generated} ${CMAKE_CURRENT_SOURCE_DIR}/graph/om.fbs
  DEPENDS graph/om.fbs)

# The classes go in a namespace of our own, so that they never meet the onnx package's in a process.
find_python_package(onnx_folder onnx)
file(READ ${onnx_folder}/onnx-ml.proto onnx_schema)
string(REPLACE "package onnx;" "package upslope_onnx;" onnx_schema "${onnx_schema}")
file(CONFIGURE OUTPUT ${generated}/onnx.proto CONTENT "@onnx_schema@" @ONLY)
add_custom_command(
  OUTPUT ${generated}/onnx.pb.cc ${generated}/onnx.pb.h
  COMMAND ${PROTOC} --cpp_out=lite:${generated} -I ${generated} ${generated}/onnx.proto
  DEPENDS ${generated}/onnx.proto)
set(caffe ${CMAKE_CURRENT_SOURCE_DIR}/frontends/caffe)
add_custom_command(
  OUTPUT ${generated}/weights.pb.cc ${generated}/weights.pb.h
  COMMAND ${PROTOC} --cpp_out=lite:${generated} -I ${caffe} ${caffe}/weights.proto
  DEPENDS ${caffe}/weights.proto)
set(protobuf_sources ${generated}/onnx.pb.cc ${generated}/weights.pb.cc)
set_source_files_properties(${protobuf_sources} PROPERTIES COMPILE_OPTIONS -w)
add_custom_target(generated_headers DEPENDS ${generated}/om_generated.h ${protobuf_sources})

add_layer(core LIBRARIES Threads::Threads system::xxhash)
if(UPSLOPE_SANITIZERS)
  target_compile_definitions(core PRIVATE UPSLOPE_SANITIZED)
endif()
add_layer(kernels USES core LIBRARIES system::clblast system::highway_sort system::highway
          system::opencl ${CMAKE_DL_LIBS})
add_layer(ops USES kernels LIBRARIES ${CMAKE_DL_LIBS})
add_layer(graph USES ops LIBRARIES system::flatbuffers system::xxhash
          GENERATED ${generated}/om_generated.h)
add_layer(runtime USES graph)
add_layer(autograd USES ops LIBRARIES system::xxhash)
add_layer(io USES ops LIBRARIES system::json)
add_layer(codecs USES io LIBRARIES system::exif system::jpeg system::minizip system::png system::stb
          system::webp system::webp_demux)
add_layer(frontends USES graph io LIBRARIES system::json system::protobuf ${CMAKE_DL_LIBS}
          GENERATED ${protobuf_sources})
add_layer(compiler USES graph)
add_layer(jit USES autograd runtime LIBRARIES layer::compiler)
add_layer(ascend USES graph io LIBRARIES system::json)
add_layer(serving USES runtime LIBRARIES layer::compiler)
add_layer(api USES ascend codecs frontends serving LIBRARIES layer::compiler system::json)
add_layer(atc USES api LIBRARIES layer::compiler)
target_compile_definitions(serving PRIVATE UPSLOPE_VERSION="${PROJECT_VERSION}")

include(${PROJECT_SOURCE_DIR}/cmake/KernelFlags.cmake)
set_kernel_flags(kernels)

# Each shared library links its own copy, which takes over these entry points of the C++ runtime.
add_library(abi OBJECT abi/wrappers.cpp)
target_include_directories(abi PRIVATE .)
foreach(symbol __cxa_atexit __cxa_guard_abort __cxa_guard_acquire __cxa_guard_release
        __gxx_personality_v0)
  target_link_options(abi INTERFACE LINKER:--wrap=${symbol})
endforeach()

add_library(upslope SHARED)
target_link_libraries(upslope PRIVATE ${layers} abi)
# The compile cache tells builds apart by their id.
target_link_options(upslope PRIVATE LINKER:--build-id
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map LINKER:-Bsymbolic-functions)
set_target_properties(upslope PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${UPSLOPE_PACKAGE_DIR}/lib)

# For tests and benchmarks, which may see every layer.
add_library(upslope_internal INTERFACE)
target_include_directories(upslope_internal INTERFACE . ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(upslope_internal INTERFACE upslope system::fmt)

add_subdirectory(acl)

# The runtime alone, for services: Model and AscendCL's core, with no importer and no codec.
declare_layer(standalone ascend serving)
add_library(upslope_runtime SHARED standalone/model.cpp)
target_link_libraries(upslope_runtime PRIVATE layer::standalone core kernels ops graph runtime io
                      compiler ascend serving acl abi)
target_link_options(upslope_runtime PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/standalone/exports.map LINKER:-z,nodelete
  LINKER:-Bsymbolic-functions)
if(NOT UPSLOPE_SANITIZERS)  # they leave their runtime's symbols undefined
  target_link_options(upslope_runtime PRIVATE LINKER:--no-undefined)
endif()
set_target_properties(upslope_runtime PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${UPSLOPE_PACKAGE_DIR}/lib)

declare_layer(cli atc)
function(add_command target name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${target} ${sources})
  target_link_libraries(${target} PRIVATE layer::cli upslope system::cli11 system::json)
  # CLI11 and the JSON library take most of these files' build time, and none of them is hot.
  target_compile_options(${target} PRIVATE -O0)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name}
    RUNTIME_OUTPUT_DIRECTORY ${UPSLOPE_PACKAGE_DIR}/bin
    INSTALL_RPATH "$ORIGIN/../lib")
  install(TARGETS ${target} RUNTIME DESTINATION bin)
endfunction()

add_command(upslope_command upslope cli)
add_command(atc_command atc cli/atc)
add_command(npu_smi_command npu-smi cli/npu_smi)

file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include ${UPSLOPE_PACKAGE_DIR}/include SYMBOLIC)
configure_file(${PROJECT_SOURCE_DIR}/cmake/upslope-config.cmake
               ${UPSLOPE_PACKAGE_DIR}/lib/cmake/upslope/upslope-config.cmake COPYONLY)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(
  ${UPSLOPE_PACKAGE_DIR}/lib/cmake/upslope/upslope-config-version.cmake
  COMPATIBILITY AnyNewerVersion)

install(TARGETS upslope upslope_runtime LIBRARY DESTINATION lib)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ DESTINATION include)
install(DIRECTORY ${UPSLOPE_PACKAGE_DIR}/lib/cmake DESTINATION lib)
