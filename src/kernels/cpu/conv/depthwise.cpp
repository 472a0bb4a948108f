#include "kernels/cpu/conv/depthwise.h"

#include <algorithm>

#include "core/threads.h"
#include "kernels/cpu/conv/images.h"
#include "kernels/cpu/gemm/blocks.h"
#include "kernels/cpu/gemm/row_source.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv/depthwise.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/gemm/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {

// Output pixels in a run. Their accumulators, up to 7 weights and an input fit in 16 registers.
constexpr int kRun = 7;

// Width and Stride are the window's, along its last axis.
template <int Width, int Stride>
void filter_run(const DepthwiseRun& given, const TileOutput& output) {
  constexpr int kSpan = (kRun - 1) * Stride + Width;
  const RowWriter writer(output);
  const DepthwiseRun run = given;  // a copy, so that the compiler knows that no store changes it
  for_each_vector<float>(
      output.columns, [&](int64_t column, int64_t lanes) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
        Vector<float> sums[kRun];
        UPSLOPE_UNROLL for (Vector<float>& sum : sums) sum = writer.bias(column, lanes);
        const auto channel = static_cast<uint64_t>(column);
        const float* filter = at<float>(run.weights, channel / kPanelWidth * run.panel_stride) +
                              channel % kPanelWidth;
        for (int64_t line = 0; line < run.lines; ++line, filter += Width * kPanelWidth) {
          Vector<float> weights[Width];
          UPSLOPE_UNROLL for (int tap = 0; tap < Width; ++tap) weights[tap] =
              load(filter + tap * kPanelWidth);
          UPSLOPE_UNROLL for (int x = 0; x < kSpan; ++x) {
            const std::byte* from = run.pixels[line * kSpan + x] + column * sizeof(float);
            // With a stride, most pixels miss the cache, and the CPU's prefetcher misses them too.
            if (Stride > 1 && x >= Width - Stride) __builtin_prefetch(from + run.next_run_bytes);
            const Vector<float> pixel = load_first(at<float>(from, 0), lanes);
            UPSLOPE_UNROLL for (int i = 0; i < kRun; ++i) {
              const int tap = x - i * Stride;
              if (tap >= 0 && tap < Width) sums[i] = hn::MulAdd(pixel, weights[tap], sums[i]);
            }
          }
        }
        UPSLOPE_UNROLL for (int i = 0; i < kRun; ++i) {
          if (i < run.length) writer.write(sums[i], i, column, lanes);
        }
      });
}

DepthwiseLoop find_run_filter(int64_t width, int64_t stride) {
  if (stride > 2) return nullptr;
  if (width == 3) return stride == 1 ? &filter_run<3, 1> : &filter_run<3, 2>;
  if (width == 5) return stride == 1 ? &filter_run<5, 1> : &filter_run<5, 2>;
  return width == 7 && stride == 1 ? &filter_run<7, 1> : nullptr;
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(find_run_filter);

namespace {

using HWY_NAMESPACE::kRun;
constexpr int64_t kMaxPixels = 1024;
constexpr int64_t kOutputsPerTask = 8 * 1024;

// The pixels that a run reads are those under one wide window.
Window window_of_runs(Window window) {
  window.size.back() += (kRun - 1) * window.strides.back();
  window.strides.back() *= kRun;
  return window;
}

}  // namespace

KernelPtr prepare_depthwise(const Window& window, const Layout& input, const Layout& output,
                            const Epilogue& epilogue) {
  const DepthwiseLoop filter =
      HWY_DYNAMIC_DISPATCH(find_run_filter)(window.size.back(), window.strides.back());
  const Window wide = window_of_runs(window);

  const int64_t width = output.sizes.back();
  if (filter == nullptr || window.dilations.back() != 1 || tap_count(wide) > kMaxPixels ||
      2 * width < kRun)
    return nullptr;

  Ints sizes = output.sizes;
  const int64_t runs_per_line = sizes.back() = ceil_div(width, kRun);
  const int64_t channels = sizes[1];
  const int64_t runs = output.count() / channels / width * runs_per_line;
  const int64_t tasks = ceil_div(runs, ceil_div(kOutputsPerTask, kRun * channels));
  const int64_t taps = tap_count(window);
  const int64_t lines = taps / window.size.back();
  const int64_t run_bytes = wide.strides.back() * input.strides.back() * int64_t{sizeof(float)};
  const auto pixel_of = [=](int64_t run) {
    return run / runs_per_line * width + run % runs_per_line * kRun;
  };
  return kernel_of([=, source = WindowRows(input, sizes, wide, 1, 0)](const Launch& launch) {
    const EpilogueOperands operands = epilogue.bind(launch);
    parallel_for(tasks, [&](int64_t task, int) {
      const int64_t first = even_start(runs, tasks, task);
      const int64_t count = even_start(runs, tasks, task + 1) - first;
      const std::byte* pixels[kMaxPixels];
      BlockWriter writer(epilogue, operands, pixel_of(first), 0, channels);
      TileOutput to = writer.tile_output(0, 0, channels);
      for (int64_t run = 0, x = first % runs_per_line * kRun; run < count; ++run) {
        source.find_taps(launch.inputs[0].host(), first + run, pixels);
        const int64_t length = std::min<int64_t>(kRun, width - x);
        filter({.pixels = pixels,
                .lines = lines,
                .length = length,
                .weights = launch.inputs[1].host(),
                .panel_stride = taps * kPanelWidth * int64_t{sizeof(float)},
                .next_run_bytes = run_bytes},
               to);
        to.move_down(length);
        x = x + kRun < width ? x + kRun : 0;
      }
      writer.finish(0, pixel_of(first + count) - pixel_of(first));
    });
  });
}

}  // namespace upslope::cpu
#endif
