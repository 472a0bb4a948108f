// Which SIMD target (instruction set) the kernels use. Highway compiles each kernel for several,
// and picks one at run time.
#pragma once

#include <string>
#include <vector>

namespace upslope::cpu {

// The instruction sets that were compiled and that this CPU has, best first.
std::vector<std::string> available_targets();
std::string current_target();

// For tests. A kernel that is already prepared may keep its target. At start-up, the environment
// variable UPSLOPE_SIMD selects one.
void select_target(const std::string& name);
// Throws if UPSLOPE_SIMD names a target that is not available.
void check_target_setting();

// The rate of back-to-back float32 multiply-adds on `threads` threads, in operations a second.
double measure_peak_flops(int threads);

}  // namespace upslope::cpu
