// Transposed convolution as one plain convolution (the sub-pixel method), with no zeros inserted
// into the input. Write an output position as stride * q + r, and call r its phase. The outputs of
// one phase are a convolution over q with every stride-th tap of the filter. So all phases are one
// convolution with more output channels, whose results are then interleaved.
//
// That form pads each phase's filter to the longest. So an eager call on the CPU mostly has a
// kernel run the phases one by one, and a graph has a convolution for each phase where that saves
// enough.
#include <algorithm>

#include "core/dtype.h"
#include "core/error.h"
#include "core/jit_tracer.h"
#include "kernels/cpu/conv/conv.h"
#include "ops/conv/conv.h"
#include "ops/creation.h"
#include "ops/dispatch/devices.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// The dilation of the plain convolution. With a stride above 1 it has none, and zeros are put
// between the filter's taps instead.
int64_t kept_dilation(const Sliding& sliding, int64_t axis) {
  return sliding.strides[axis] == 1 ? sliding.dilations[axis] : 1;
}

// Rearranges the weights to [group * phases... * out channels, in channels, taps...].
Tensor phase_filters(Tensor weights, const Sliding& sliding, int64_t groups) {
  const int64_t spatial = weights.rank() - 2;
  for (int64_t i = spatial - 1; i >= 0; --i) {
    const int64_t axis = i + 2;
    const int64_t spacing = sliding.dilations[i] / kept_dilation(sliding, i);
    const Dim taps = ceil_div((weights.dim(axis) - 1) * spacing + 1, sliding.strides[i]);
    weights =
        flatten(pad_axis(unsqueeze(weights, axis + 1), axis + 1, 0, spacing - 1), axis, axis + 1);
    weights = pad_axis(weights, axis, 0, taps * sliding.strides[i] - weights.dim(axis));
    weights = flip(split_axis(weights, axis, {taps, sliding.strides[i]}), axis);
  }
  Ints order{0};
  for (int64_t i = 0; i < spatial; ++i) order.push_back(4 + 2 * i);
  order.push_back(2);
  order.push_back(1);
  for (int64_t i = 0; i < spatial; ++i) order.push_back(3 + 2 * i);
  return flatten(permute(split_axis(weights, 0, {groups, -1}), order), 0, spatial + 1);
}

// Moves the phases from the channels into the spatial axes. That takes a copy, which is made
// channels-last, as the next layer wants it.
Tensor interleave_phases(const Tensor& y, const Ints& strides, int64_t groups, Dim channels) {
  const int64_t spatial = std::ssize(strides);
  Shape parts = to_shape(strides);
  parts.insert(0, groups);
  parts.push_back(channels);
  Ints order{0};
  Shape shape{y.dim(0)};
  for (int64_t i = 0; i < spatial; ++i) {
    order.push_back(spatial + 3 + i);
    order.push_back(2 + i);
    shape.push_back(y.dim(i + 2) * strides[i]);
  }
  order.push_back(1);
  order.push_back(spatial + 2);
  shape.push_back(channels * groups);
  return movedim(reshape(permute(split_axis(y, 1, parts), order), shape), -1, 1);
}

Tensor with_merged_phases(const Tensor& x, const Tensor& weights, const Tensor& bias,
                          const Sliding& sliding, int64_t groups) {
  const size_t spatial = sliding.strides.size();
  const Tensor filters = phase_filters(weights, sliding, groups);
  Sliding plain{Ints(spatial, 1), Ints(spatial, 1), {}, {}};
  Shape before(2, 0);
  Shape after(2, 0);
  for (int64_t i = 0; i < std::ssize(sliding.strides); ++i) {
    plain.dilations[i] = kept_dilation(sliding, i);
    const Dim span = (filters.dim(i + 2) - 1) * plain.dilations[i];
    const Dim extent = (weights.dim(i + 2) - 1) * sliding.dilations[i] + 1;
    const Dim spare = (span + 1) * sliding.strides[i] - extent + sliding.pads_after[i];
    // The convolution's padding is chosen so that it computes only the outputs that are kept. Where
    // a negative pad makes the result larger, it computes the new outputs too, which need the bias.
    const Dim more_before = max(ceil_div(0 - sliding.pads_before[i], sliding.strides[i]), 0 - span);
    const Dim more_after = max(ceil_div(0 - spare, sliding.strides[i]), 0 - span);
    plain.pads_before.push_back(span + more_before);
    plain.pads_after.push_back(span + more_after);
    before.push_back(0 - sliding.pads_before[i] - more_before * sliding.strides[i]);
    after.push_back(0 - spare - more_after * sliding.strides[i]);
  }
  const Tensor phase_bias = bias.defined()
                                ? flatten(repeat_each(reshape(bias, {groups, 1, -1}), 1,
                                                      product(to_shape(sliding.strides))))
                                : bias;
  const Tensor phases = conv(x, filters, phase_bias, plain, groups);
  return pad(interleave_phases(phases, sliding.strides, groups, weights.dim(1)), before, after, 0);
}

Shape transposed_shape(const Shape& x, const Shape& weights, const Sliding& sliding,
                       int64_t groups) {
  Shape shape{x[0], weights[1] * groups};
  for (size_t i = 0; i < sliding.strides.size(); ++i) {
    shape.push_back((x[i + 2] - 1) * sliding.strides[i] +
                    (weights[i + 2] - 1) * sliding.dilations[i] + 1 - sliding.pads_before[i] -
                    sliding.pads_after[i]);
  }
  return shape;
}

// Takes the weights of a plain convolution, and the axes before `i` as those of one phase. The
// result is [batch, spatial..., channels], with the sizes in `shape`.
Tensor with_separate_phases(const Tensor& x, const Tensor& weights, const Tensor& bias,
                            Sliding sliding, int64_t groups, const Shape& shape, int64_t i) {
  const int64_t axis = i + 2;
  if (axis == x.rank()) return movedim(conv(x, weights, bias, sliding, groups), 1, -1);
  const int64_t stride = std::exchange(sliding.strides[i], 1);
  const int64_t pad = sliding.pads_before[i].number();
  const Dim size = shape[axis];
  const Dim growth = ceil_div(size - x.dim(axis) * stride, stride);  // from x to each phase
  std::vector<Tensor> phases;
  for (int64_t r = 0; r < stride; ++r) {
    const int64_t first = (r + pad) % stride;
    const int64_t taps = ceil_div(weights.size(axis) - first, stride);
    const Tensor filters = index_select(weights, axis, first + (taps - 1 - arange(taps)) * stride);
    const Dim before = taps - 1 - (r + pad) / stride;
    const Dim after = growth + taps - 1 - before;
    sliding.pads_before[i] = max(before, 0);
    sliding.pads_after[i] = max(after, 0);
    const Tensor part = pad_axis(x, axis, min(before, 0), min(after, 0));
    phases.push_back(with_separate_phases(part, filters, bias, sliding, groups, shape, i + 1));
  }
  return stride == 1 ? phases[0]
                     : narrow(flatten(stack(phases, axis), axis - 1, axis), axis - 1, 0, size);
}

// The forms that are made of other operators.
Tensor composed(const Tensor& x, const Tensor& weights, const Tensor& bias, const Sliding& sliding,
                int64_t groups) {
  // Separate phases cost a copy more, which takes about as long as this many multiply-adds.
  constexpr double kCopyCost = 24;
  constexpr int64_t kMaxStride = 3;
  const size_t spatial = sliding.strides.size();
  const Shape shape = transposed_shape(x.shape(), weights.shape(), sliding, groups);
  const auto is_known = [](Dim size) { return size.is_number() && size.number() > 0; };
  bool is_plain = spatial > 0 && std::ranges::all_of(weights.shape(), is_known);
  bool is_pointwise = true;
  bool fills_phases = true;
  double merged = 1;  // taps for each output, on average
  double separate = 1;
  for (size_t i = 0; is_plain && i < spatial; ++i) {
    const int64_t taps = weights.size(i + 2);
    const int64_t stride = sliding.strides[i];
    const Dim pad = sliding.pads_before[i];
    is_plain = sliding.dilations[i] == 1 && is_known(pad + 1) && !surely_less(shape[i + 2], stride);
    is_pointwise = is_pointwise && taps == 1 && pad == 0 && surely_less(sliding.pads_after[i], 1);
    fills_phases = fills_phases && stride <= kMaxStride && taps >= stride &&
                   surely_less(max(pad, sliding.pads_after[i]), taps);
    merged *= ceil_div(taps, stride);
    separate *= 1.0 * taps / stride;
  }
  if (!is_plain || merged == separate) return with_merged_phases(x, weights, bias, sliding, groups);
  const Tensor filters = flatten(transpose(split_axis(weights, 0, {groups, -1}), 1, 2), 0, 1);
  if (is_pointwise) {
    const Tensor y = conv(
        x, filters, bias,
        {Ints(spatial, 1), sliding.dilations, sliding.pads_before, sliding.pads_before}, groups);
    Shape steps{1, 1};
    steps.append(sliding.strides.begin(), sliding.strides.end());
    return insert(repeated(bias.defined() ? along_channels(bias, x.rank()) : 0, shape, y.dtype()),
                  y, Shape(x.rank(), 0), steps);
  }
  if (!fills_phases || filters.size(0) < groups * kPanelWidth ||
      (merged - separate) * filters.size(1) < kCopyCost)
    return with_merged_phases(x, weights, bias, sliding, groups);
  return movedim(with_separate_phases(x, filters, bias, sliding, groups, shape, 0), -1, 1);
}

ConvProblem problem_of(const Layout& weights, const Attrs& attrs) {
  return {window_of({weights.sizes.begin() + 2, weights.sizes.end()}, attrs),
          attrs.integer("groups"), nullptr};
}

// Any operands that are not valid are left to the other forms, which refuse them.
bool suits_kernel(const Tensors& inputs, const Sliding& sliding, int64_t groups) {
  constexpr int64_t kMaxPhases = 64;
  if (tracer() != nullptr || find_gpu(inputs) != nullptr) return false;
  const Tensor& x = inputs[0];
  const Tensor& weights = inputs[1];
  if (!is_floating(x.dtype()) || weights.dtype() != x.dtype() || x.rank() < 3 || x.rank() > 5 ||
      is_empty(x) || is_empty(weights) || x.size(1) % groups != 0)
    return false;
  int64_t phases = 1;
  for (int64_t i = 0; i < x.rank() - 2; ++i) {
    const auto [low, high] =
        std::minmax({sliding.pads_before[i].number(), sliding.pads_after[i].number(),
                     sliding.dilations[i], sliding.strides[i]});
    if (low < -kMaxWindowExtent || high > kMaxWindowExtent) return false;
    phases = std::min(phases * sliding.strides[i], kMaxPhases + 1);
  }
  const Shape shape = transposed_shape(x.shape(), weights.shape(), sliding, groups);
  if (std::ranges::any_of(shape, [](Dim size) { return surely_less(size, 1); }) ||
      (inputs.size() > 2 && inputs[2].shape() != Shape{shape[1]}))
    return false;
  if (phases > kMaxPhases) return false;
  // Merged phases fill the vectors that a few output channels would not, but a dilation would
  // fill their filters with zeros.
  return phases == 1 || std::ranges::max(sliding.dilations) > 1 || groups > 1 ||
         weights.size(1) >= kPanelWidth;
}

}  // namespace

const Op kConvTransposeOp{
    .name = "conv_transpose",
    .min_inputs = 2,
    .max_inputs = 3,
    .shape_rule =
        [](std::span<const TensorType> inputs, const Attrs& attrs) {
          return TensorTypes{
              {inputs[0].dtype, transposed_shape(inputs[0].shape, inputs[1].shape,
                                                 sliding_of(attrs), attrs.integer("groups"))}};
        },
    .kernel =
        [](const Operands& operands, const Attrs& attrs) {
          return cpu::prepare_conv_transpose(problem_of(operands.inputs[1], attrs), operands);
        },
    .output_order =
        [](std::span<const Layout> inputs, const Ints& sizes, const Attrs& attrs) {
          return cpu::conv_transpose_order(problem_of(inputs[1], attrs), inputs[0], sizes);
        },
};

Tensor conv_transpose(const Tensor& x, const Tensor& weights, const Tensor& bias,
                      const Sliding& sliding, int64_t groups) {
  const size_t spatial = sliding.strides.size();
  const auto is_positive = [](int64_t value) { return value > 0; };
  if (x.shape().size() != spatial + 2 || weights.rank() != x.rank() ||
      sliding.dilations.size() != spatial || groups < 1 ||
      surely_differ(x.dim(1), weights.dim(0)) ||
      !std::ranges::all_of(sliding.strides, is_positive) ||
      !std::ranges::all_of(sliding.dilations, is_positive)) {
    fail(
        "conv_transpose: the weights {}, strides {} and dilations {} do not fit the input {} in {} "
        "group(s)",
        weights.shape(), sliding.strides, sliding.dilations, x.shape(), groups);
  }
  // Over a single element the stride makes no difference. One as long as the filter gives each tap
  // a phase of its own, so that none is multiplied by padding.
  Sliding steps = sliding;
  for (int64_t i = 0; i < x.rank() - 2; ++i) {
    const Dim taps = weights.dim(i + 2);
    if (x.dim(i + 2) == 1 && steps.dilations[i] == 1 && taps.is_number() && taps != 0)
      steps.strides[i] = taps.number();
  }
  Tensors inputs{x, weights};
  if (bias.defined()) inputs.push_back(bias);
  if (!suits_kernel(inputs, steps, groups)) return composed(x, weights, bias, steps, groups);
  if (bias.defined()) inputs[2] = cast(bias, x.dtype());
  Attrs attrs = to_attrs(steps);
  attrs.set("groups", groups);
  return call_one(kConvTransposeOp, inputs, attrs);
}

}  // namespace upslope
