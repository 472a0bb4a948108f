// The gradients of y = n * w + b, where n = (x - mean) * scale and scale = rsqrt(variance + eps).
// With g the gradient of y, and means taken over the normalised axes:
//   dx = (g * w - mean(g * w) - n * mean(g * w * n)) * scale
//   dw = sum(g * n)
//   db = sum(g)
// No file holds this composite. Its body serves GPUs and second derivatives.
#include "ops/reduce/normalization_gradients.h"

#include <algorithm>

#include "kernels/cpu/reduce/normalize.h"
#include "ops/creation.h"
#include "ops/elementwise/elementwise.h"
#include "ops/reduce/normalization.h"
#include "ops/reduce/reduce.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// The axes over which dw and db are summed here: for a layer norm all but the normalised ones, and
// otherwise the normalised ones along which w and b are constant.
Ints summed_axes(TensorSpan inputs, const Ints& axes) {
  const Ints sizes = current_layout(inputs[5]).sizes;
  Ints parameters = to_sizes(broadcast_shapes("layer_norm", inputs[1].shape(), inputs[2].shape()));
  while (parameters.size() < sizes.size()) parameters.insert(0, 1);
  const bool is_layer_norm = cpu::has_parameter_for_each_position(sizes, parameters, axes);
  Ints summed;
  for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
    if (parameters[axis] == 1 && (is_layer_norm || std::ranges::binary_search(axes, axis))) {
      summed.push_back(axis);
    }
  }
  return summed;
}

Tensors body(TensorSpan inputs, const Attrs& attrs) {
  static const auto times_normalized = make_program<4>(
      "normalize_backward", [](const Expr& g, const Expr& x, const Expr& mean, const Expr& scale) {
        return g * (x - mean) * scale;
      });
  static const auto combine = make_program<7>(
      "normalize_backward", [](const Expr& g, const Expr& weight, const Expr& x, const Expr& mean,
                               const Expr& shift, const Expr& slope, const Expr& scale) {
        return (g * weight - shift - (x - mean) * slope) * scale;
      });
  const Tensor& x = inputs[0];
  const Tensor& weight = inputs[1];
  const Tensor& g = inputs[5];
  const Ints axes = normalized_axes(attrs, g.rank());
  const double epsilon = attrs.get<double>("epsilon");
  // A second derivative needs the moments' history, which the saved ones lack: recompute them.
  const auto [mean, scale] = is_grad_enabled() ? normalizing_moments(x, axes, epsilon)
                                               : std::pair(inputs[3], rsqrt(inputs[4] + epsilon));
  const auto sum_of = [compute = mean.dtype()](const Tensors& terms, const ProgramPtr& load,
                                               const Ints& over) {
    return reduce(terms, {.kind = Reduction::sum,
                          .axes = over,
                          .keepdim = true,
                          .compute = compute,
                          .dtype = compute,
                          .load = load})[0];
  };
  const Ints summed = attrs.integers("summed");
  const Tensor of_weight = sum_of({g, x, mean, scale}, times_normalized, summed);
  const Tensor of_bias = sum_of({g}, nullptr, summed);

  // Sums over normalised axes are halfway to the means.
  const bool is_halfway = !summed.empty() && std::ranges::includes(axes, summed);
  const Tensor count = element_count(x.shape(), axes);
  const ProgramPtr& product = program_of(ScalarOp::mul);
  const Tensor shift = sum_of({is_halfway ? of_bias : g, weight}, product, axes) / count;
  const Tensor slope = is_halfway ? sum_of({of_weight, weight}, product, axes)
                                  : sum_of({g * weight, x, mean, scale}, times_normalized, axes);
  return {
      elementwise(combine, {g, weight, x, mean, shift, slope * scale / count, scale}, x.dtype()),
      of_weight, of_bias};
}

const Op kNormalizeGradientOp{
    .name = "normalize_backward",
    .min_inputs = 6,
    .shape_rule =
        [](std::span<const TensorType> inputs, const Attrs& attrs) {
          TensorType sums{inputs[3].dtype, inputs[5].shape};
          for (const int64_t axis : attrs.integers("summed")) sums.shape[axis] = 1;
          return TensorTypes{{inputs[0].dtype, inputs[5].shape}, sums, sums};
        },
    .body = body,
    .kernel =
        [](const Operands& operands, const Attrs& attrs) {
          return cpu::prepare_normalize_gradient(operands,
                                                 normalized_axes(attrs, operands.inputs[0].rank()),
                                                 attrs.get<double>("epsilon"));
        },
    .output_order = normalize_order};

}  // namespace

Tensors normalize_gradients(TensorSpan inputs, const Attrs& attrs) {
  Attrs with_sums = attrs;
  with_sums.set("summed", to_shape(summed_axes(inputs, normalized_axes(attrs, inputs[5].rank()))));
  return is_grad_enabled() ? body(inputs, with_sums)
                           : call(kNormalizeGradientOp, inputs, with_sums);
}

}  // namespace upslope
