#include "kernels/cpu/conv/grid_sample.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/dtype.h"
#include "core/threads.h"
#include "kernels/cpu/elementwise/elementwise.h"
#include "kernels/cpu/movement/staging.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv/grid_sample.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
namespace {

float cubic_weight(float distance) {
  constexpr float kSlope = -0.75F;
  const float d = std::abs(distance);
  if (d <= 1) return ((kSlope + 2) * d - (kSlope + 3)) * d * d + 1;
  return d < 2 ? (((d - 5) * d + 8) * d - 4) * kSlope : 0;
}

// One point's taps along one axis. Those outside the image have no weight.
template <int Width>
struct AxisTaps {
  int64_t positions[Width];
  float weights[Width];

  HWY_INLINE AxisTaps(const GridSampling& how, float coordinate, int64_t size) {
    const float margin = how.aligns_corners ? 0 : 0.5F;
    const auto last = static_cast<float>(size - 1);
    const float span = last + 2 * margin;
    const auto padded = [&](float at) HWY_ATTR {
      if (how.padding == GridPadding::reflection && !(at >= 0 && at <= last)) {
        const float period = std::max(2 * span, 1.0F);
        float phase = std::fmod(at + margin, period);
        if (phase < 0) phase += period;
        at = std::min(phase, 2 * span - phase) - margin;
      }
      return how.padding == GridPadding::zeros ? at : std::clamp(at, 0.0F, last);
    };
    float at = (coordinate + 1) / 2 * span - margin;
    if (Width < 4) at = padded(at);
    for (int tap = 0; tap < Width; ++tap) {
      const int step = tap + 1 - Width / 2;
      float position = Width == 1 ? std::nearbyint(at) : std::floor(at) + static_cast<float>(step);
      const float weight = Width == 1   ? 1
                           : Width == 2 ? 1 - std::abs(position - at)
                                        : cubic_weight(position - at);
      position = padded(position);
      const bool is_inside = position >= 0 && position <= last;
      positions[tap] = is_inside ? static_cast<int64_t>(position) : 0;
      weights[tap] = is_inside ? weight : 0;
    }
  }
};

template <int Width>
void sample(const GridSampling& how, const Ints& sizes, const float* image, const float* zeros,
            std::span<const float> grid, float* out) {
  const int64_t channels = sizes[1];
  for (size_t i = 0; i < grid.size(); i += 2, out += channels) {
    const AxisTaps<Width> across(how, grid[i], sizes[3]);
    const AxisTaps<Width> down(how, grid[i + 1], sizes[2]);
    const float* pixels[Width * Width];
    float weights[Width * Width];
    UPSLOPE_UNROLL for (int tap = 0; tap < Width * Width; ++tap) {
      const int64_t pixel = down.positions[tap / Width] * sizes[3] + across.positions[tap % Width];
      weights[tap] = down.weights[tap / Width] * across.weights[tap % Width];
      // A tap with no weight adds nothing, even where the image is infinite.
      pixels[tap] = weights[tap] == 0 ? zeros : image + pixel * channels;
    }
    for_each_vector<float>(
        channels, [&](int64_t channel, int64_t lanes) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
          Vector<float> sum = hn::Mul(load(pixels[0] + channel), splat(weights[0]));
          UPSLOPE_UNROLL for (int tap = 1; tap < Width * Width; ++tap) {
            sum = hn::MulAdd(load(pixels[tap] + channel), splat(weights[tap]), sum);
          }
          store_first(sum, out + channel, lanes);
        });
  }
}

}  // namespace

// The image is channels-last. It and the pixel of `zeros` are read in whole vectors.
void sample_image(const GridSampling& how, const Ints& sizes, const float* image,
                  const float* zeros, std::span<const float> grid, float* out) {
  const auto loop = how.width == 1 ? &sample<1> : how.width == 2 ? &sample<2> : &sample<4>;
  loop(how, sizes, image, zeros, grid, out);
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(sample_image);

KernelPtr prepare_grid_sample(const GridSampling& how, const Operands& operands) {
  constexpr DType kType = DType::float32;
  constexpr int64_t kMaxExactSize = 1 << 24;
  const Layout& input = operands.inputs[0];
  const Layout& output = operands.outputs[0];
  const Ints sizes = input.sizes;
  if (input.rank() != 4 || compute_type(input.dtype) != kType ||
      compute_type(operands.inputs[1].dtype) != kType || input.count() == 0 ||
      std::max(sizes[2], sizes[3]) > kMaxExactSize ||
      input.count() / 16 > output.count() * how.width)
    return nullptr;
  Staging staging;
  const Layout image = dense_layout(kType, sizes, channels_last_order(4));
  staging.convert_input(0, image.bytes() + kAlignment,
                        std::make_unique<ElementwiseKernel>(make_copy(input, image)));
  staging.make_contiguous(1, operands.inputs[1], kType);
  staging.make_output_dense(0, output, kType, channels_last_order(4));
  const int64_t points = output.sizes[2] * output.sizes[3];
  const int64_t per_task = ceil_div(kTaskElements, sizes[1] + 16);
  const int64_t tasks = ceil_div(points, per_task);
  return staging.around(
      kernel_of([=, zeros = std::vector<float>(sizes[1] + 16)](const Launch& launch) {
        parallel_for(sizes[0] * tasks, [&](int64_t task, int) {
          const auto [batch, part] = std::div(task, tasks);
          const int64_t first = batch * points + part * per_task;
          const auto count = static_cast<size_t>(std::min(per_task, points - part * per_task));
          HWY_DYNAMIC_DISPATCH(sample_image)(
              how, sizes, launch.inputs[0].host<float>() + batch * (image.count() / sizes[0]),
              zeros.data(), {launch.inputs[1].host<float>() + 2 * first, 2 * count},
              launch.outputs[0].host<float>() + first * sizes[1]);
        });
      }));
}

}  // namespace upslope::cpu
#endif
