// Transposed convolution as one plain convolution (the sub-pixel method), with no zeros inserted
// into the input. Write an output position as stride * q + r, and call r its phase. The outputs of
// one phase are a convolution over q with every stride-th tap of the filter. So all phases are one
// convolution with more output channels, whose results are then interleaved.
#include <algorithm>

#include "core/error.h"
#include "ops/conv/conv.h"
#include "ops/creation.h"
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

}  // namespace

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

}  // namespace upslope
