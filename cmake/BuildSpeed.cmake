# What makes the build quick. None of it changes what is built, and each source file still compiles
# alone, which `make lint` checks.
option(UPSLOPE_FAST_BUILD "Use precompiled headers and unity builds" ON)
if(NOT UPSLOPE_FAST_BUILD)
  return()
endif()

# By default CMake marks a precompiled header as a system header, which would hide our warnings.
set(CMAKE_PCH_PROLOGUE "")

set(standard_headers <algorithm> <array> <atomic> <cmath> <filesystem> <functional> <map> <set>
    <unordered_map> <variant> <fmt/format.h>)
set(core_headers ${standard_headers} <core/dtype.h> <core/file.h> <core/tensor.h>)
set(ops_headers ${core_headers} <ops/dispatch/call.h> <upslope/ops.h>)

target_precompile_headers(core PRIVATE ${standard_headers})
target_precompile_headers(kernels PRIVATE ${core_headers})
target_precompile_headers(ops PRIVATE ${ops_headers})
foreach(target acl acl_cblas acl_dvpp acl_op_compiler api ascend atc autograd codecs compiler graph
        io jit runtime serving)
  target_precompile_headers(${target} REUSE_FROM ops)
endforeach()
target_precompile_headers(frontends PRIVATE ${ops_headers} <frontends/onnx/tensors.h>)
if(UPSLOPE_PYTHON)
  target_precompile_headers(_core PRIVATE ${ops_headers} <bindings/casters.h>)
endif()
if(UPSLOPE_TESTS)
  target_precompile_headers(upslope_tests PRIVATE ${ops_headers} <gtest/gtest.h>)
endif()

# A unity build compiles a folder as one file, so the templates that its files share are instantiated
# once. Names in anonymous namespaces must then be unique within the folder. core, kernels, ops and
# runtime are left out: they hold the hot code, and the size of a file changes what is inlined.
function(compile_each_folder_as_one_file target)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} TARGET_DIRECTORY ${target} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
endfunction()

foreach(target _core acl acl_dvpp api ascend atc atc_command autograd codecs compiler frontends
        graph io jit serving upslope_command)
  if(TARGET ${target})
    compile_each_folder_as_one_file(${target})
  endif()
endforeach()
