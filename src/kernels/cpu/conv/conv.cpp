// A convolution is a GEMM with a row for each output pixel and a column for each output channel
// (gemm/driver.h). In float32, depthwise filters and 3 x 3 filters may get faster kernels of their
// own. Pooling uses the same table of pixels, with other microkernels.
#include "kernels/cpu/conv/conv.h"

#include <algorithm>
#include <limits>

#include "core/dtype.h"
#include "core/integer_range.h"
#include "kernels/cpu/conv/depthwise.h"
#include "kernels/cpu/conv/images.h"
#include "kernels/cpu/conv/winograd.h"
#include "kernels/cpu/gemm/tiled_kernel.h"
#include "kernels/cpu/movement/copy_list.h"

namespace upslope::cpu {
namespace {

// From [out, in, taps...] to [group, out, taps..., in].
Layout filters_by_group(const Layout& weights, int64_t groups) {
  Layout filters = permuted_layout(weights, channels_last_order(weights.rank()));
  filters.sizes[0] /= groups;
  filters.sizes.insert(0, groups);
  filters.strides.insert(0, filters.sizes[1] * filters.strides[0]);
  return filters;
}

// Drops the taps that lie in the padding for every output. A window may be far larger than its
// image.
Window trimmed(Window window, const Ints& input, const Ints& output) {
  for (size_t i = 0; i < window.size.size(); ++i) {
    const int64_t dilation = window.dilations[i];
    const int64_t pad = window.pads_before[i];
    const int64_t last =
        std::clamp<int64_t>((input[i + 2] - 1 + pad) / dilation, 0, window.size[i] - 1);
    const int64_t first =
        std::clamp<int64_t>((pad - (output[i + 2] - 1) * window.strides[i]) / dilation, 0, last);
    window.size[i] = last - first + 1;
    window.pads_before[i] -= first * dilation;
  }
  return window;
}

}  // namespace

KernelPtr prepare_conv(const ConvProblem& problem, const Operands& operands) {
  const Layout& output = operands.outputs[0];
  const DType compute = compute_type(output.dtype);
  const int64_t in_channels = operands.inputs[0].sizes[1];
  const int64_t out_channels = output.sizes[1];
  const bool depthwise = is_depthwise(problem.groups, in_channels, out_channels);
  const int64_t groups = depthwise ? 1 : problem.groups;
  TiledProblem tiled{.op = depthwise ? TileOp::depthwise : TileOp::gemm,
                     .dtype = compute,
                     .groups = groups,
                     .m = output.count() / out_channels,
                     .n = out_channels / groups,
                     .k = in_channels / problem.groups};

  Staging staging;
  Window window = problem.window;
  const bool is_merged = merges_taps(problem, in_channels);
  const Layout input =
      is_merged ? stage_with_padding(operands.inputs[0], output.sizes, window, compute, staging)
                : with_adjacent_channels(operands.inputs[0], compute, staging);
  if (is_merged) tiled.k *= std::exchange(window.size.back(), 1);
  tiled.taps = tap_count(window);

  if (problem.epilogue) {  // a fused convolution, whose weights are packed already
    staging.make_contiguous(1, operands.inputs[1], compute);
  } else {
    const Layout filters = filters_by_group(operands.inputs[1], groups);
    staging.convert_input(1, packed_bytes(filters, 1, compute),
                          prepare_packing(filters, 1, compute));
  }
  const bool has_plain_bias = !problem.epilogue && operands.inputs.size() > 2;
  Epilogue epilogue(has_plain_bias ? identity_program() : problem.epilogue, tiled, operands,
                    channels_last_order(output.rank()), staging);
  if (depthwise && compute == DType::float32) {
    if (KernelPtr kernel = prepare_depthwise(window, input, output, epilogue))
      return staging.around(std::move(kernel));
  }
  KernelPtr kernel = prepare_tiled(
      tiled, std::make_unique<WindowRows>(input, output.sizes, window, groups, 0), epilogue);
  if (compute == DType::float32 && suits_winograd(problem, input, output)) {
    kernel = prepare_winograd(window, input, output, std::move(epilogue), std::move(kernel));
  }
  return staging.around(std::move(kernel));
}

KernelPtr prepare_pool(Pooling kind, const Window& window, const Operands& operands) {
  const Layout& output = operands.outputs[0];
  const Window inside = trimmed(window, operands.inputs[0].sizes, output.sizes);
  DType compute = item_size(output.dtype) <= 2 || output.dtype == DType::float32 ? DType::float32
                                                                                 : DType::float64;
  if (kind == Pooling::max && output.dtype == DType::uint8) compute = DType::uint8;
  if (kind == Pooling::sum && !is_floating(output.dtype)) compute = DType::float64;
  const TiledProblem tiled{.op = kind == Pooling::max ? TileOp::max : TileOp::sum,
                           .dtype = compute,
                           .m = output.count() / output.sizes[1],
                           .n = output.sizes[1],
                           .taps = tap_count(inside)};
  const double lowest = is_floating(output.dtype) ? -std::numeric_limits<double>::infinity()
                                                  : range_of(output.dtype).first;
  const double padding = kind == Pooling::max ? lowest : 0;

  Staging staging;
  const Layout input = with_adjacent_channels(operands.inputs[0], compute, staging);
  Epilogue epilogue(nullptr, tiled, operands, channels_last_order(output.rank()), staging);
  return staging.around(
      prepare_tiled(tiled, std::make_unique<WindowRows>(input, output.sizes, inside, 1, padding),
                    std::move(epilogue)));
}

}  // namespace upslope::cpu
