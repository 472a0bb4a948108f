#include "kernels/cpu/simd/targets.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>

#include "core/error.h"
#include "core/threads.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/targets.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

int64_t this_target() { return HWY_TARGET; }

// Returns how many operations it did.
double spin_multiply_adds(int64_t rounds) {
  constexpr int kChains = 12;  // enough to hide the latency of two or three units
  const hn::ScalableTag<float> d;
  volatile float opaque = 0.5F;
  const auto factor = hn::Set(d, opaque);
  hn::Vec<decltype(d)> chains[kChains];
  for (auto& chain : chains) chain = hn::Set(d, opaque);
  for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
    for (auto& chain : chains) chain = hn::MulAdd(chain, factor, factor);
  }
  for (const auto& chain : chains) opaque = hn::GetLane(chain);
  return 2.0 * kChains * static_cast<double>(hn::Lanes(d) * rounds);
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(this_target);
HWY_EXPORT(spin_multiply_adds);

namespace {

std::string name_of(int64_t target) {
#ifdef HWY_SSE2  // the lowest on x86, from Highway 1.0.4 on
  if (target == HWY_SSE2) return "baseline";
#endif
#ifdef HWY_NEON_WITHOUT_AES  // the lowest on Arm, likewise
  if (target == HWY_NEON_WITHOUT_AES) return "baseline";
#endif
  if (target == HWY_SCALAR || target == HWY_EMU128) return "baseline";
  if (target == HWY_AVX3) return "avx512";
  std::string name = hwy::TargetName(target);
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  return name;
}

const std::vector<int64_t>& detected_targets() {
  static const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  return targets;
}

// A library must not throw while it loads, so a bad setting is kept for check_target_setting.
const std::string setting_error = []() -> std::string {
  try {
    const char* setting = std::getenv("UPSLOPE_SIMD");
    if (setting != nullptr && *setting != '\0') select_target(setting);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}();

}  // namespace

std::vector<std::string> available_targets() {
  std::vector<std::string> names;
  for (const int64_t target : detected_targets()) names.push_back(name_of(target));
  return names;
}

std::string current_target() { return name_of(HWY_DYNAMIC_DISPATCH(this_target)()); }

void select_target(const std::string& name) {
  for (const int64_t target : detected_targets()) {
    if (name_of(target) == name) return hwy::SetSupportedTargetsForTest(target);
  }
  fail("this CPU has no SIMD target '{}'; it has: {}", name, join(available_targets()));
}

void check_target_setting() {
  if (!setting_error.empty()) fail("UPSLOPE_SIMD: {}", setting_error);
}

double measure_peak_flops(int threads) {
  const ThreadLimit limit(threads);
  const int tasks = thread_count();
  double best = 0;
  for (int attempt = 0; attempt < 10; ++attempt) {
    std::vector<double> operations(tasks);
    const auto start = std::chrono::steady_clock::now();
    parallel_for(tasks, [&](int64_t task, int) {
      operations[task] = HWY_DYNAMIC_DISPATCH(spin_multiply_adds)(10'000'000);
    });
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    best = std::max(best, operations[0] * tasks / seconds.count());
  }
  return best;
}

}  // namespace upslope::cpu
#endif
