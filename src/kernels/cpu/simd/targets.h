#pragma once

#include <string>
#include <vector>

namespace upslope::cpu {

// The instruction sets that were compiled and that this CPU has, best first.
std::vector<std::string> available_targets();
std::string current_target();

// For tests: kernels prepared before may keep theirs. The environment's UPSLOPE_SIMD sets the first
// choice.
void select_target(const std::string& name);
// Throws if UPSLOPE_SIMD names a target that is not available.
void check_target_setting();

// The rate of back-to-back float32 multiply-adds on `threads` threads, in operations a second.
double measure_peak_flops(int threads);

}  // namespace upslope::cpu
