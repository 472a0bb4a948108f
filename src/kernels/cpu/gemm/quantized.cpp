#include "kernels/cpu/gemm/quantized.h"

#include <algorithm>
#include <tuple>

#include "kernels/cpu/conv/images.h"
#include "kernels/cpu/conv/winograd.h"
#include "kernels/cpu/gemm/quantized_loops.h"
#include "kernels/cpu/gemm/quantized_sums.h"
#include "kernels/cpu/gemm/quantized_zero_points.h"
#include "kernels/cpu/gemm/sparse.h"
#include "kernels/cpu/gemm/tiled_kernel.h"
#include "kernels/cpu/reduce/rows.h"

namespace upslope::cpu {
namespace {

// Microkernels read a pixel's channels in whole units (words, or for depthwise filters vectors),
// and multiply the excess by weights of zero. Unless the input is channels-last with no excess, it
// is copied. The copy pads the channels with zeros, since a stray bfloat16 NaN times zero is NaN.
Layout with_whole_units(const Layout& input, int64_t group_channels, int64_t unit,
                        Staging& staging) {
  if (input.strides[1] == 1 && group_channels % unit == 0 &&
      permuted_layout(input, channels_last_order(input.rank())).is_contiguous())
    return input;
  Window no_window;  // so that only the channels are padded
  const Padding padding{.channel_unit = group_channels == input.sizes[1] ? unit : 1};
  return {input.dtype, input.sizes,
          stage_with_padding(input, {}, no_window, input.dtype, staging, padding).strides};
}

// From [rows..., K] to [1, K, rows...]: an image with a pixel for each row.
Layout as_image(Layout rows) {
  rows.sizes.insert(0, 1);
  rows.strides.insert(0, 0);
  std::rotate(rows.sizes.begin() + 1, rows.sizes.end() - 1, rows.sizes.end());
  std::rotate(rows.strides.begin() + 1, rows.strides.end() - 1, rows.strides.end());
  return rows;
}

}  // namespace

KernelPtr prepare_quantized_gemm(const ConvProblem& problem, const IntegerOptions& options,
                                 const Operands& operands) {
  const Layout& output = operands.outputs[0];
  const DType dtype = operands.inputs[0].dtype;
  const bool is_matmul = problem.window.size.empty();
  const Ints order = is_matmul ? axis_range(0, output.rank()) : channels_last_order(output.rank());
  const int64_t in_channels = operands.inputs[0].sizes[order.back()];
  const int64_t out_channels = output.sizes[order.back()];
  const bool depthwise = is_depthwise(problem.groups, in_channels, out_channels);
  const int64_t groups = depthwise ? 1 : problem.groups;
  const int64_t per_word = kWordBytes / static_cast<int64_t>(item_size(dtype));
  // Filters are strided only if all are equal, and then the body serves.
  if (depthwise && !operands.inputs[kQuantizedWeights].is_contiguous()) return nullptr;
  if (dtype == DType::bfloat16 && problem.groups > 1 &&
      (depthwise || in_channels / groups % 2 != 0))
    return nullptr;

  // The input is read channels-last. If taps are merged (conv/images.h), it is a copy that includes
  // the image's padding, and the window's last axis becomes part of k.
  Staging staging;
  Window window = problem.window;
  const bool is_merged = merges_taps(problem, in_channels);
  Padding padding{.channel_unit = per_word};
  if (dtype == DType::uint8) padding.value_input = kQuantizedXZero;
  Layout input = is_matmul ? as_image(operands.inputs[0]) : operands.inputs[0];
  input = is_merged ? stage_with_padding(input, output.sizes, window, dtype, staging, padding)
                    : with_whole_units(input, in_channels / groups,
                                       depthwise ? kPanelWidth : per_word, staging);
  const int64_t merged_taps = is_merged ? std::exchange(window.size.back(), 1) : 1;
  const Layout& weights = operands.inputs[kQuantizedWeights];
  if (depthwise) {
    staging.convert_input(kQuantizedWeights, weights.bytes(),
                          prepare_filter_widening(weights, options.zero_points));
  } else {
    staging.make_contiguous(kQuantizedWeights, weights, weights.dtype);
  }

  TiledProblem tiled{
      .op = depthwise ? TileOp::depthwise : TileOp::gemm,
      .dtype = dtype,
      .groups = groups,
      .m = output.count() / out_channels,
      .n = out_channels / groups,
      .taps = tap_count(window),
      .k = merged_taps * ceil_div(in_channels / problem.groups, per_word),
      .is_quantized = true,
      // Merged taps would pair up other words than those whose weights the compiler checked.
      .int16_products =
          is_merged ? std::min<int64_t>(options.int16_products, 2) : options.int16_products};
  if (is_matmul && options.keeps_sums && options.zero_points.empty() && output.is_contiguous()) {
    if (KernelPtr kernel = prepare_direct_sums(tiled)) {
      staging.make_contiguous(kQuantizedSums, operands.inputs[kQuantizedSums], DType::int32);
      return staging.around(std::move(kernel));
    }
  }
  Ints output_sizes = output.sizes;
  if (is_matmul) {  // a convolution along one line of M pixels, with a window of 1
    input = {dtype, {1, in_channels, tiled.m}, {0, 1, tiled.k * per_word}};
    output_sizes = input.sizes;
    window = {.size = {1}, .strides = {1}, .dilations = {1}, .pads_before = {0}};
  }
  const auto rows =
      std::make_shared<WindowRows>(input, output_sizes, window, groups, /*padding_value=*/0);
  // TiledKernel replaces that padding value by a pixel of the zero point, of this size.
  if (rows->has_padding())
    tiled.padding_bytes = depthwise ? round_up(tiled.n, kPanelWidth) : tiled.k * kWordBytes;
  Epilogue epilogue(problem.epilogue, tiled, operands, order, staging);
  if (options.keeps_sums) epilogue.keep_sums();
  if (!depthwise && !options.zero_points.empty()) {
    epilogue.subtract_zero_points(options.zero_points, tiled);
    return staging.around(with_row_sums(tiled, *rows, prepare_tiled(tiled, rows, epilogue)));
  }
  KernelPtr kernel = prepare_tiled(tiled, rows, epilogue);
  if (depthwise || dtype != DType::uint8 || is_merged || in_channels / groups % per_word != 0)
    return staging.around(std::move(kernel));
  const bool has_constant_weights =
      operands.is_constant(kQuantizedWeights) && !staging.converts_input(kQuantizedWeights);
  const double share =
      has_constant_weights ? std::min(winograd_share(problem, input, output), 1.0) : 1;
  if (share < 1) kernel = prepare_winograd(window, input, output, epilogue, std::move(kernel));
  return staging.around(skipping_zeros(tiled, rows, epilogue, std::move(kernel), share));
}

KernelPtr prepare_min_max(const Operands& operands) {
  const Layout& input = operands.inputs[0];
  const int64_t count = input.count();
  if (input.dtype != DType::float32 || count == 0 ||
      !permuted_layout(input, axis_order(input)).is_contiguous())
    return nullptr;
  const int64_t tasks = ceil_div(count, kTaskElements);
  const auto run = [=](const Launch& launch) {
    float* partials = launch.scratch.host<float>();
    parallel_for(tasks, [&](int64_t task, int) {
      const int64_t first = task * kTaskElements;
      std::tie(partials[2 * task], partials[2 * task + 1]) = min_and_max(
          launch.inputs[0].host<float>() + first, std::min(kTaskElements, count - first));
    });
    std::tie(*launch.outputs[0].host<float>(), *launch.outputs[1].host<float>()) =
        min_and_max(partials, 2 * tasks);
  };
  return kernel_of(run, 2 * tasks * sizeof(float));
}

KernelPtr prepare_row_quantization(const Operands& operands) {
  const int64_t length = operands.inputs[0].sizes.back();
  const int64_t rows = operands.outputs[1].count();
  return kernel_of([=](const Launch& launch) {
    for_each_row(rows, length, [&](int64_t row, int) {
      launch.outputs[1].host<float>()[row] =
          quantize_row(launch.inputs[0].host<float>() + row * length, length,
                       launch.outputs[0].host<uint8_t>() + row * length);
    });
  });
}

}  // namespace upslope::cpu
