#include "kernels/cpu/reduce/layer_norm.h"

#include <algorithm>
#include <cmath>

#include "kernels/cpu/reduce/rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/reduce/layer_norm.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {

// The mean of (x - centre), or of its square. Four sums hide the addition's latency.
template <bool IsSquared>
HWY_INLINE float mean_about(const float* x, int64_t length, float centre) {
  const auto add = [&](Vector<float> sum, Vector<float> value) HWY_ATTR {
    const Vector<float> gap = hn::Sub(value, splat(centre));
    return IsSquared ? hn::MulAdd(gap, gap, sum) : hn::Add(gap, sum);
  };
  Vector<float> sums[4] = {splat(0.0F), splat(0.0F), splat(0.0F), splat(0.0F)};
  int64_t done = 0;
  for (; done + 4 * kLanes<float> <= length; done += 4 * kLanes<float>) {
    UPSLOPE_UNROLL for (int i = 0; i < 4; ++i) {
      sums[i] = add(sums[i], load(x + done + i * kLanes<float>));
    }
  }
  Vector<float> sum = hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]));
  for_each_vector<float>(length - done, [&](int64_t i, int64_t lanes) HWY_ATTR {
    sum = add(sum, load_first(x + done + i, lanes, centre));
  });
  return hn::GetLane(hn::SumOfLanes(Tag<float>(), sum)) / static_cast<float>(length);
}

void normalize_row(const float* x, const float* weight, const float* bias, int64_t length,
                   float epsilon, float* out) {
  const float mean = mean_about<false>(x, length, 0);
  const Vector<float> scale = splat(1 / std::sqrt(mean_about<true>(x, length, mean) + epsilon));
  for_each_vector<float>(length, [&](int64_t i, int64_t lanes) HWY_ATTR {
    const Vector<float> unit = hn::Mul(hn::Sub(load_first(x + i, lanes), splat(mean)), scale);
    store_first(hn::MulAdd(unit, load_first(weight + i, lanes), load_first(bias + i, lanes)),
                out + i, lanes);
  });
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(normalize_row);

// Longer rows need the general reduction's pairwise sums.
constexpr int64_t kLongestRow = 8192;

KernelPtr prepare_layer_norm(const Operands& operands, double epsilon) {
  const Layouts& inputs = operands.inputs;
  const int64_t length = inputs[0].sizes.back();
  const auto is_plain = [](const Layout& input) {
    return input.dtype == DType::float32 && input.is_contiguous();
  };
  if (!std::ranges::all_of(inputs, is_plain) || inputs[1].sizes != Ints{length} ||
      inputs[2].sizes != Ints{length} || length > kLongestRow)
    return nullptr;
  const int64_t rows = inputs[0].count() / length;
  return kernel_of([=](const Launch& launch) {
    for_each_row(rows, 4 * length, [&](int64_t row, int) {
      HWY_DYNAMIC_DISPATCH(normalize_row)(
          launch.inputs[0].host<float>() + row * length, launch.inputs[1].host<float>(),
          launch.inputs[2].host<float>(), length, static_cast<float>(epsilon),
          launch.outputs[0].host<float>() + row * length);
    });
  });
}

}  // namespace upslope::cpu
#endif
