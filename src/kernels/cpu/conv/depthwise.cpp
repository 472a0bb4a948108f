#include "kernels/cpu/conv/depthwise.h"

#include <algorithm>

#include "core/threads.h"
#include "kernels/cpu/conv/chunked_sum.h"
#include "kernels/cpu/conv/images.h"
#include "kernels/cpu/conv/window_gradients.h"
#include "kernels/cpu/gemm/blocks.h"
#include "kernels/cpu/gemm/row_source.h"
#include "kernels/loop_nest.h"

namespace upslope::cpu {
namespace {

constexpr int64_t kOutputsPerTask = 8 * 1024;
constexpr int64_t kPointerBytes = sizeof(void*);

// The pixels that a run reads are those under one wide window.
Window window_of_runs(Window window) {
  window.size.back() += (kRunLength - 1) * window.strides.back();
  window.strides.back() *= kRunLength;
  return window;
}

// Turns a table of [tap][length] into one for a whole run.
void widen_table(const std::byte** table, int64_t taps, int64_t length, const std::byte* padding) {
  for (int64_t i = taps * kRunLength; i-- > 0;) {
    table[i] = i % kRunLength < length ? table[i / kRunLength * length + i % kRunLength] : padding;
  }
}

}  // namespace

bool fits_in_lanes(GroupSize group) {
  return group.inputs > 0 && group.inputs <= group.outputs &&
         depthwise_loops({}).lanes % group.outputs == 0;
}

KernelPtr prepare_depthwise(const Window& window, GroupSize group, const Layout& input,
                            const Layout& output, const Epilogue& epilogue) {
  const auto find_filter = depthwise_loops(group).find_filter;
  const DepthwiseLoop special = find_filter(window.size.back(), window.strides.back());
  // Without a loop for the window, a run shares no loads, and may go on into the next line.
  const bool shares_loads =
      special != nullptr && window.dilations.back() == 1 && 2 * output.sizes.back() >= kRunLength;
  const DepthwiseLoop filter = shares_loads ? special : find_filter(1, 1);
  const Window wide = shares_loads ? window_of_runs(window) : window;

  const int64_t channels = output.sizes[1];
  const bool has_gaps = !is_channels_last(output);
  Ints line_axes = axis_range(0, output.rank() - 1);
  line_axes.erase(1);
  const LoopNest lines({&output, 1}, line_axes);
  const int64_t pixel_stride = output.strides.back();
  const int64_t width = shares_loads || has_gaps ? output.sizes.back() : output.count() / channels;
  const int64_t runs_per_line = ceil_div(width, kRunLength);
  Ints sizes = output.sizes;
  if (shares_loads) sizes.back() = runs_per_line;
  const int64_t runs = output.count() / channels / width * runs_per_line;
  const int64_t tasks = ceil_div(runs, ceil_div(kOutputsPerTask, kRunLength * channels));
  const int64_t taps = tap_count(window);
  const int64_t table_bytes =
      round_up(tap_count(wide) * (shares_loads ? 1 : kRunLength) * kPointerBytes, kAlignment);
  const DepthwiseRun common{
      .lines = shares_loads ? taps / window.size.back() : taps,
      .group = group,
      .panel_stride = taps * group.inputs * kPanelWidth * int64_t{sizeof(float)},
      .next_run_bytes = wide.strides.back() * input.strides.back() * int64_t{sizeof(float)}};
  const auto pixel_of = [=](int64_t run) {
    return run / runs_per_line * width + run % runs_per_line * kRunLength;
  };
  auto run_all = [=, source = WindowRows(input, sizes, wide, 1, 0)](const Launch& launch) {
    const EpilogueOperands operands = epilogue.bind(launch);
    const std::byte* const image = launch.inputs[0].host();
    parallel_for(tasks, [&](int64_t task, int slot) {
      const int64_t first = even_start(runs, tasks, task);
      const int64_t end = even_start(runs, tasks, task + 1);
      const auto** pixels = (launch.scratch + slot * table_bytes).host<const std::byte*>();
      DepthwiseRun run = common;
      run.pixels = pixels;
      run.weights = launch.inputs[1].host();
      BlockWriter writer(epilogue, operands, pixel_of(first), 0, channels);
      TileOutput to = writer.tile_output(0, 0, channels);
      for (int64_t index = first, x = first % runs_per_line * kRunLength; index < end; ++index) {
        run.length = std::min<int64_t>(kRunLength, width - x);
        if (shares_loads) {
          source.find_taps(image, index, pixels);
        } else {
          source.find_rows(image, nullptr, 0, pixel_of(index), run.length, pixels);
          if (run.length < kRunLength) widen_table(pixels, taps, run.length, source.padding());
        }
        if (has_gaps && (x == 0 || index == first)) {
          int64_t offset = x * pixel_stride;
          lines.add_offsets(index / runs_per_line, &offset);
          to.out = launch.outputs[0].host() + offset * int64_t{sizeof(float)};
          to.out_stride = pixel_stride * int64_t{sizeof(float)};
        }
        filter(run, to);
        to.move_down(run.length);
        x = x + kRunLength < width ? x + kRunLength : 0;
      }
      writer.finish(0, pixel_of(end) - pixel_of(first));
    });
  };
  return kernel_of(std::move(run_all), max_threads() * table_bytes);
}

KernelPtr prepare_depthwise_gradient(const Window& window, GroupSize group,
                                     const Operands& operands) {
  // The pixels of one term stay in the cache while each vector of channels goes over them.
  constexpr int64_t kPixels = 32;
  const Layout& gradient = operands.inputs[1];
  const Layout& output = operands.outputs[0];
  Staging staging;
  const Layout input = with_adjacent_channels(operands.inputs[0], DType::float32, staging);
  staging.make_dense(1, gradient, DType::float32, channels_last_order(gradient.rank()));
  staging.make_output_dense(0, output, DType::float32, filter_gradient_order(output.rank()));
  const int64_t channels = gradient.sizes[1];
  const int64_t pixels = gradient.count() / channels;
  const int64_t taps = tap_count(window);
  const auto add = [=, elements = output.count(), &loops = depthwise_loops(group),
                    source = WindowRows(input, gradient.sizes, window, 1, 0)](const Launch& launch,
                                                                              const Chunk& chunk) {
    auto* const sums = reinterpret_cast<float*>(chunk.sums);
    const auto** table = reinterpret_cast<const std::byte**>(chunk.scratch);
    std::fill_n(sums, elements, 0.0F);
    for (int64_t first = chunk.begin * kPixels; first < chunk.end * kPixels; first += kPixels) {
      const int64_t count = std::min(kPixels, pixels - first);
      source.find_rows(launch.inputs[0].host(), nullptr, 0, first, count, table);
      loops.add_gradient({.pixels = table,
                          .taps = taps,
                          .count = count,
                          .group = group,
                          .channels = channels,
                          .gradient = launch.inputs[1].host<float>() + first * channels,
                          .sums = sums});
    }
  };
  return staging.around(prepare_chunked_sum({.elements = output.count(),
                                             .terms = ceil_div(pixels, kPixels),
                                             .scratch_bytes = taps * kPixels * kPointerBytes,
                                             .sum_chunk = add}));
}

}  // namespace upslope::cpu
