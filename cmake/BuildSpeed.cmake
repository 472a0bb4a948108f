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
foreach(target api ascend ascendcl atc autograd compiler graph io runtime)
  target_precompile_headers(${target} REUSE_FROM ops)
endforeach()
target_precompile_headers(frontends PRIVATE ${ops_headers} <frontends/onnx/tensors.h>)
if(UPSLOPE_PYTHON)
  target_precompile_headers(_core PRIVATE ${ops_headers} <bindings/casters.h>)
endif()
if(UPSLOPE_TESTS)
  target_precompile_headers(upslope_tests PRIVATE ${ops_headers} <gtest/gtest.h>)
endif()

# CLI11 and the JSON library are compiled anew for each file that uses them.
set_target_properties(upslope_command atc_command PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
