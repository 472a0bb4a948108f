#include <algorithm>

#include "core/threads.h"
#include "kernels/cpu/conv/images.h"
#include "kernels/cpu/conv/window_gradients.h"
#include "kernels/cpu/gemm/row_source.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv/pool_gradient.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {

// Adds one output pixel's gradient to `totals`, at the offsets of the pixels in its window. `max`
// is the pooled pixel for max pooling, and null for a sum.
void spread_gradient(const float* input, const float* max, const float* gradient,
                     std::span<const int64_t> offsets, int64_t channels, float* totals) {
  for_each_vector<float>(channels, [&](int64_t channel, int64_t lanes) HWY_ATTR {
    Vector<float> unclaimed = load_first(gradient + channel, lanes);
    for (const int64_t offset : offsets) {
      Vector<float> share = unclaimed;
      if (max != nullptr) {
        const Vector<float> x = load_first(input + offset + channel, lanes);
        const auto wins = hn::Or(hn::Eq(x, load_first(max + channel, lanes)), hn::IsNaN(x));
        share = hn::IfThenElseZero(wins, unclaimed);
        unclaimed = hn::IfThenZeroElse(wins, unclaimed);
      }
      float* total = totals + offset + channel;
      store_first(hn::Add(load_first(total, lanes), share), total, lanes);
    }
  });
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(spread_gradient);

KernelPtr prepare_pool_gradient(Pooling kind, const Window& window, const Operands& operands) {
  constexpr int64_t kBlockPixels = 32;
  Staging staging;
  for (size_t index = kind == Pooling::max ? 0 : 2; index < operands.inputs.size(); ++index) {
    const Layout& input = operands.inputs[index];
    if (!is_channels_last(input))
      staging.copy_input(index, input, channels_last(DType::float32, input.sizes));
  }
  const Layout whole = channels_last(DType::float32, operands.outputs[0].sizes);
  const Layout& pooled = operands.inputs[2];
  const int64_t images = whole.sizes[0];
  const int64_t channels = whole.sizes[1];
  const int64_t pixels = pooled.count() / images / channels;
  const int64_t image_size = whole.count() / images;
  const int64_t taps = tap_count(window);
  const int64_t slot_bytes = round_up((kBlockPixels + 1) * taps * 8, kAlignment);

  // Windows overlap only within an image, so images are the tasks.
  const auto run = [=, rows = WindowRows(whole, pooled.sizes, window, 1, 0)](const Launch& launch) {
    auto* const totals = launch.outputs[0].host<float>();
    parallel_for(images, [&](int64_t image, int slot) {
      auto* const offsets = (launch.scratch + slot * slot_bytes).host<int64_t>();
      const auto** table = reinterpret_cast<const std::byte**>(offsets + taps);
      std::fill_n(totals + image * image_size, image_size, 0.0F);
      for (int64_t done = 0; done < pixels; done += kBlockPixels) {
        const int64_t first = image * pixels + done;
        const int64_t count = std::min(kBlockPixels, pixels - done);
        rows.find_rows(launch.outputs[0].host(), nullptr, 0, first, count, table);
        for (int64_t pixel = 0; pixel < count; ++pixel) {
          size_t inside = 0;
          for (int64_t tap = 0; tap < taps; ++tap) {
            const std::byte* entry = table[tap * count + pixel];
            if (entry != rows.padding())
              offsets[inside++] = reinterpret_cast<const float*>(entry) - totals;
          }
          const int64_t start = (first + pixel) * channels;
          HWY_DYNAMIC_DISPATCH(spread_gradient)(
              launch.inputs[0].host<float>(),
              kind == Pooling::max ? launch.inputs[1].host<float>() + start : nullptr,
              launch.inputs[2].host<float>() + start, {offsets, inside}, channels, totals);
        }
      }
    });
  };
  return staging.around(kernel_of(run, max_threads() * slot_bytes));
}

}  // namespace upslope::cpu
#endif
