// A pool of floats is a separable filter. Integers, and images whose lines are too short for that,
// go through a convolution's table of pixels (gemm/tiled_kernel.h), with other microkernels.
#include "kernels/cpu/conv/pool.h"

#include <algorithm>
#include <limits>

#include "core/dtype.h"
#include "core/integer_range.h"
#include "kernels/cpu/conv/images.h"
#include "kernels/cpu/conv/separable.h"
#include "kernels/cpu/gemm/tiled_kernel.h"

namespace upslope::cpu {
namespace {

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

bool suits_separable(const Layout& input) {
  const bool has_few_channels = input.sizes[1] < kPanelWidth;
  if (input.count() == 0) return false;
  if (input.strides[1] == 1) return has_few_channels || is_floating(input.dtype);
  return has_few_channels || input.sizes.back() >= kPanelWidth;
}

}  // namespace

Ints pool_order(const Layout& input) {
  return suits_separable(input) ? separable_order(input) : channels_last_order(input.rank());
}

KernelPtr prepare_pool(Pooling kind, const Window& window, const Operands& operands) {
  const Layout& output = operands.outputs[0];
  const Window inside = trimmed(window, operands.inputs[0].sizes, output.sizes);
  const double lowest = is_floating(output.dtype) ? -std::numeric_limits<double>::infinity()
                                                  : range_of(output.dtype).first;
  const double padding = kind == Pooling::max ? lowest : 0;
  const bool sums_integers = kind == Pooling::sum && !is_floating(output.dtype);
  if (suits_separable(operands.inputs[0]) && !sums_integers) {
    return prepare_separable(
        {.kind = kind,
         .filters = window_filters(inside, operands.inputs[0].sizes, output.sizes),
         .empty = padding},
        operands);
  }

  DType compute = sums_integers ? DType::float64 : exact_float_type(output.dtype);
  if (kind == Pooling::max && output.dtype == DType::uint8) compute = DType::uint8;
  const TiledProblem tiled{.op = kind == Pooling::max ? TileOp::max : TileOp::sum,
                           .dtype = compute,
                           .m = output.count() / output.sizes[1],
                           .n = output.sizes[1],
                           .taps = tap_count(inside)};
  Staging staging;
  const Layout input = with_adjacent_channels(operands.inputs[0], compute, staging);
  Epilogue epilogue(nullptr, tiled, operands, channels_last_order(output.rank()), staging);
  return staging.around(
      prepare_tiled(tiled, std::make_unique<WindowRows>(input, output.sizes, inside, 1, padding),
                    std::move(epilogue)));
}

}  // namespace upslope::cpu
