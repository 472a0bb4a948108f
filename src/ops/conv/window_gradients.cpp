// No file holds these composites. Their bodies serve GPUs, rare cases and second derivatives.
#include "ops/conv/window_gradients.h"

#include <limits>

#include "core/jit_tracer.h"
#include "kernels/cpu/conv/separable.h"
#include "kernels/cpu/conv/window_gradients.h"
#include "ops/conv/conv.h"
#include "ops/creation.h"
#include "ops/movement/movement.h"
#include "ops/movement/views.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// The filters' gradient is itself a convolution of the input, in which the batch plays the
// channels, the output's gradient plays the weights, and strides and dilations swap.
Tensors filter_gradient_body(TensorSpan inputs, const Attrs& attrs) {
  const auto& shape = attrs.get<Shape>("shape");
  const int64_t groups = attrs.integer("groups");
  Sliding sliding = sliding_of(attrs);
  std::swap(sliding.strides, sliding.dilations);
  const Tensor images = flatten(transpose(split_axis(inputs[0], 1, {groups, -1}), 0, 2), 1, 2);
  const Tensor sums = conv(images, transpose(inputs[1], 0, 1), {}, sliding, groups);
  return {crop(transpose(sums, 0, 1), Shape(shape.size(), 0), shape)};
}

KernelPtr filter_gradient_kernel(const Operands& operands, const Attrs& attrs) {
  if (operands.inputs[0].count() == 0) return nullptr;
  const Ints& sizes = operands.outputs[0].sizes;
  return cpu::prepare_filter_gradient(
      {window_of({sizes.begin() + 2, sizes.end()}, attrs), attrs.integer("groups"), nullptr},
      operands);
}

const Op kFilterGradientOp{
    .name = "conv_filter_gradient",
    .min_inputs = 2,
    .shape_rule =
        [](std::span<const TensorType> inputs, const Attrs& attrs) {
          return TensorTypes{{inputs[0].dtype, attrs.get<Shape>("shape")}};
        },
    .body = filter_gradient_body,
    .kernel = filter_gradient_kernel,
    .output_order = [](std::span<const Layout>, const Ints& sizes,
                       const Attrs&) { return cpu::filter_gradient_order(std::ssize(sizes)); },
};

bool is_max(const Attrs& attrs) { return attrs.get<std::string>("kind") == "max"; }

// Takes (x, the pooled result, its gradient), and adds up one strided slice for each tap of the
// window. In a max pool, the first tap that equals the maximum takes all of the gradient.
Tensors pool_gradient_body(TensorSpan inputs, const Attrs& attrs) {
  const Tensor& x = inputs[0];
  const Shape pooled = inputs[1].shape();
  const Sliding sliding = sliding_of(attrs);
  const Ints window = attrs.integers("window");
  Shape before(2, 0);
  Shape after(2, 0);
  Shape steps(2, 1);
  for (size_t i = 0; i < window.size(); ++i) {
    before.push_back(sliding.pads_before[i]);
    after.push_back(sliding.pads_after[i] + sliding.strides[i] - 1);  // a window may hang over
    steps.push_back(sliding.strides[i]);
  }
  const Tensor padded = pad(x, before, after, -std::numeric_limits<double>::infinity());
  const Tensor nothing = repeated(0, padded.shape(), x.dtype());
  Tensor total;
  Tensor unclaimed = inputs[2];
  for (int64_t tap = 0; tap < product(to_shape(window)).number(); ++tap) {
    Shape starts(x.rank(), 0);
    for (int64_t i = std::ssize(window) - 1, rest = tap; i >= 0; rest /= window[i--]) {
      starts[i + 2] = rest % window[i] * sliding.dilations[i];
    }
    Tensor share = unclaimed;
    if (is_max(attrs)) {
      const Tensor seen =
          call_one(kSliceOp, {padded}, {{"starts", starts}, {"shape", pooled}, {"steps", steps}});
      const Tensor wins = logical_or(eq(seen, inputs[1]), isnan(seen));
      share = where(wins, unclaimed, 0);
      unclaimed = where(wins, 0, unclaimed);
    }
    const Tensor spread = insert(nothing, share, starts, steps);
    total = total.defined() ? total + spread : spread;
  }
  return {crop(total, before, x.shape())};
}

KernelPtr pool_gradient_kernel(const Operands& operands, const Attrs& attrs) {
  const Window window = window_of(attrs.integers("window"), attrs);
  cpu::AxisFilters filters =
      cpu::window_filters(window, operands.inputs[0].sizes, operands.inputs[2].sizes);
  if (is_max(attrs)) return cpu::prepare_max_gradient(std::move(filters), operands);
  for (size_t i = 0; i < filters.size(); ++i) {
    if (filters[i].step != 1) return nullptr;
    filters[i] = cpu::transposed(filters[i], ceil_div(window.size[i], window.strides[i]));
  }
  return cpu::prepare_separable({.filters = std::move(filters), .input = 2}, operands);
}

const Op kPoolGradientOp{
    .name = "pool_gradient",
    .min_inputs = 3,
    .shape_rule = [](std::span<const TensorType> inputs,
                     const Attrs&) { return TensorTypes{inputs[0]}; },
    .body = pool_gradient_body,
    .kernel = pool_gradient_kernel,
    .output_order =
        [](std::span<const Layout> inputs, const Ints&, const Attrs& attrs) {
          return is_max(attrs) ? cpu::maxima_order(inputs[0]) : cpu::separable_order(inputs[2]);
        },
};

}  // namespace

Tensor conv_input_gradient(const Tensor& gradient, const Tensor& weights, const Shape& input,
                           const Attrs& attrs) {
  Sliding sliding = sliding_of(attrs);
  for (int64_t i = 0; i < std::ssize(sliding.strides); ++i) {
    const Dim covered = (gradient.dim(i + 2) - 1) * sliding.strides[i] +
                        (weights.dim(i + 2) - 1) * sliding.dilations[i] + 1;
    sliding.pads_after[i] = covered - sliding.pads_before[i] - input[i + 2];
  }
  return conv_transpose(gradient, weights, {}, sliding, attrs.integer("groups"));
}

Tensor conv_filter_gradient(const Tensor& gradient, const Tensor& x, const Shape& weights,
                            const Attrs& attrs) {
  if (is_empty(gradient)) return zeros(weights, x.dtype());
  Attrs all = attrs;
  all.set("shape", weights);
  return call_one(kFilterGradientOp, {x, gradient}, all);
}

Tensor pool_gradient(const Tensor& gradient, const Tensor& x, const Tensor& pooled,
                     const Attrs& attrs) {
  return call_one(kPoolGradientOp, {x.detach(), pooled.detach(), gradient}, attrs);
}

}  // namespace upslope
