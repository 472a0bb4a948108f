#include "ops/reduce/normalization.h"

#include <algorithm>

#include "core/dtype.h"
#include "core/error.h"
#include "kernels/cpu/reduce/layer_norm.h"
#include "ops/conv/conv.h"
#include "ops/creation.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/movement.h"
#include "ops/reduce/reduce.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// Two passes, since the mean of squares less the squared mean cancels badly.
Tensor mean_square_about(const Tensor& x, const Tensor& centre, const Ints& axes, bool keepdim) {
  static const auto squared_gap = make_program<2>(
      "squared_gap",
      [](const Expr& value, const Expr& mean) { return (value - mean) * (value - mean); });
  const DType compute = centre.dtype();
  return reduce(Tensors{x, centre},
                {Reduction::mean, axes, keepdim, compute, compute, squared_gap, nullptr})[0];
}

Tensor wide_mean(const Tensor& x, const Ints& axes) {
  return reduce(Reduction::mean, x, axes, true, compute_type(floating_type(x.dtype())));
}

// Taken about the first element, the mean of equal values is exact, so that their variance is 0.
Tensor mean_about_first(const Tensor& x, const Ints& axes) {
  const DType compute = compute_type(floating_type(x.dtype()));
  Tensor first = x.detach();
  for (const int64_t axis : axes) first = slice(first, axis, 0, 1);
  first = cast(first, compute);
  return first + reduce(Tensors{x, first}, {Reduction::mean, axes, true, compute, compute,
                                            program_of(ScalarOp::sub), nullptr})[0];
}

// The inputs are x, a weight and a bias; the last two broadcast to x.
Tensors normalize_body(TensorSpan inputs, const Attrs& attrs) {
  static const auto by_element = make_program<5>(
      "layer_norm", [](const Expr& value, const Expr& mean, const Expr& scale, const Expr& weight,
                       const Expr& bias) { return (value - mean) * scale * weight + bias; });
  static const auto by_moment =
      make_program<4>("layer_norm", [](const Expr& value, const Expr& mean, const Expr& scale,
                                       const Expr& bias) { return (value - mean) * scale + bias; });
  const Tensor& x = inputs[0];
  const Ints axes = attrs.integers("axes");
  const DType dtype = floating_type(x.dtype());
  const Tensor mean = wide_mean(x, axes);
  const Tensor variance = mean_square_about(x, mean, axes, true);
  const Tensor scale = rsqrt(variance + attrs.get<double>("epsilon"));
  return {varies_along(inputs[1], axes, x.rank())
              ? elementwise(by_element, {x, mean, scale, inputs[1], inputs[2]}, dtype)
              : elementwise(by_moment, {x, mean, scale * inputs[1], inputs[2]}, dtype),
          mean, variance};
}

// `fallback` stands for one that is undefined.
Tensor channel_parameter(std::string_view op, const Tensor& values, const Tensor& x, int fallback) {
  if (x.rank() < 2) fail("{}: the input needs a channel axis, but is {}", op, x.shape());
  if (!values.defined()) return fallback;
  if (values.rank() != 1 || surely_differ(values.dim(0), x.dim(1))) {
    fail("{}: a parameter is {}, but the input {} has {} channels", op, values.shape(), x.shape(),
         x.dim(1));
  }
  return along_channels(values, x.rank());
}

// Written as one multiply and one add, the form that folds into a convolution's weights.
Tensors batch_norm_body(TensorSpan inputs, const Attrs& attrs) {
  const Tensor& x = inputs[0];
  const auto parameter = [&](size_t index) {
    return cast(channel_parameter("batch_norm", inputs[index], x, 0), compute_type(x.dtype()));
  };
  const Tensor scale = parameter(1) / sqrt(parameter(4) + attrs.get<double>("epsilon"));
  const Tensor shift = parameter(2) - parameter(3) * scale;
  return {cast(x * scale + shift, x.dtype())};
}

// A norm over the last axis treats each row by itself.
std::optional<SlicedCall> layer_norm_slice_rule(std::span<const TensorType> inputs,
                                                const Attrs& attrs, const Shape& output,
                                                const AxisSlice& slice) {
  const int64_t rank = std::ssize(output);
  if (slice.axis == rank - 1 || inputs[0].rank() != rank ||
      reduction_axes("layer_norm", attrs.integers("axes"), rank) != Ints{rank - 1}) {
    return std::nullopt;
  }
  return SlicedCall{.attrs = attrs};
}

}  // namespace

const Op kBatchNormOp{
    .name = "batch_norm", .min_inputs = 5, .body = batch_norm_body, .is_inlined = true};
const Op kNormalizeOp{
    .name = "normalize", .min_inputs = 3, .body = normalize_body, .is_inlined = true};
const Op kLayerNormOp{
    .name = "layer_norm",
    .min_inputs = 3,
    .attributes = {"axes", "epsilon"},
    .shape_rule =
        [](std::span<const TensorType> inputs, const Attrs& attrs) {
          Shape shape = inputs[0].shape;
          reduction_axes("layer_norm", attrs.integers("axes"), std::ssize(shape));
          for (const TensorType& parameter : inputs.subspan(1))
            shape = broadcast_shapes("layer_norm", shape, parameter.shape);
          return TensorTypes{{floating_type(inputs[0].dtype), shape}};
        },
    .body = [](TensorSpan inputs,
               const Attrs& attrs) { return Tensors{normalize_body(inputs, attrs)[0]}; },
    .kernel = [](const Operands& operands, const Attrs& attrs) -> KernelPtr {
      const Ints& sizes = operands.inputs[0].sizes;
      const int64_t rank = std::ssize(sizes);
      if (reduction_axes("layer_norm", attrs.integers("axes"), rank) != Ints{rank - 1} ||
          sizes != operands.outputs[0].sizes)
        return nullptr;
      return cpu::prepare_layer_norm(operands, attrs.get<double>("epsilon"));
    },
    .slice_rule = layer_norm_slice_rule};
static const OpRegistration kRegistration{&kBatchNormOp, &kNormalizeOp, &kLayerNormOp};

bool varies_along(const Tensor& operand, const Ints& axes, int64_t rank) {
  return std::ranges::any_of(axes, [&](int64_t axis) {
    const int64_t own = wrap_axis("layer_norm", axis, rank) - (rank - operand.rank());
    return own >= 0 && operand.dim(own) != 1;
  });
}

BatchStatistics batch_norm_in_training(const Tensor& x, const Tensor& weight, const Tensor& bias,
                                       double epsilon) {
  const Tensors inputs{x, channel_parameter("batch_norm", weight, x, 1),
                       channel_parameter("batch_norm", bias, x, 0)};
  Ints axes = axis_range(0, x.rank());
  axes.erase(1);
  Shape others = x.shape();
  others.erase(1);
  if (product(others) == 1) {
    fail(
        "batch_norm: training needs more than one value for each channel, but the input is {}; "
        "drop such a batch, or call eval()",
        x.shape());
  }
  const Tensors results =
      call(kNormalizeOp, inputs, {{"axes", to_shape(axes)}, {"epsilon", epsilon}});
  const Tensor count = cast(size_tensor(product(others)), results[2].dtype());
  return {results[0], flatten(results[1].detach()),
          flatten(results[2].detach()) * (count / (count - 1))};
}

Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& weight, const Tensor& bias,
                  double epsilon) {
  const auto by_group = [&](const Tensor& values, int fallback) {
    const Tensor shaped = channel_parameter("group_norm", values, x, fallback);
    if (groups < 1 || surely_differ(floor_div(x.dim(1), groups) * groups, x.dim(1))) {
      fail("group_norm: {} channels cannot be split into {} groups", x.dim(1), groups);
    }
    return values.defined() ? split_axis(shaped, 0, {groups, -1}) : shaped;
  };
  const Tensor scale = by_group(weight, 1);
  return flatten(layer_norm_over(split_axis(x, 1, {groups, -1}), axis_range(2, x.rank() + 1), scale,
                                 by_group(bias, 0), epsilon),
                 1, 2);
}

Tensor rms_normalize(const Tensor& x, const Ints& axes, double epsilon) {
  const Tensor wide = cast(x, compute_type(floating_type(x.dtype())));
  return wide * rsqrt(mean(square(wide), axes, true) + epsilon);
}

std::pair<Tensor, Tensor> normalizing_moments(const Tensor& x, const Ints& axes, double epsilon) {
  const Tensor mean = wide_mean(x, axes);
  return {mean, rsqrt(mean_square_about(x, mean, axes, true) + epsilon)};
}

Tensor layer_norm_over(const Tensor& x, const Ints& axes, const Tensor& weight, const Tensor& bias,
                       double epsilon) {
  return call_one(kLayerNormOp, {x, weight.defined() ? weight : 1, bias.defined() ? bias : 0},
                  {{"axes", to_shape(axes)}, {"epsilon", epsilon}});
}

Tensor layer_norm(const Tensor& x, const Shape& shape, const Tensor& weight, const Tensor& bias,
                  double eps) {
  const Shape whole = x.shape();
  const int64_t first = x.rank() - std::ssize(shape);
  if (shape.empty() || first < 0 || !may_be_equal({whole.begin() + first, whole.end()}, shape)) {
    fail("layer_norm: the input {} does not end in the axes {}", whole, shape);
  }
  for (const Tensor& parameter : {weight, bias}) {
    if (parameter.defined() && !may_be_equal(parameter.shape(), shape)) {
      fail("layer_norm: the weight and the bias must be {}, not {}", shape, parameter.shape());
    }
  }
  return layer_norm_over(x, axis_range(first, x.rank()), weight, bias, eps);
}

Tensor var(const Tensor& x, const Ints& axes, double correction, bool keepdim) {
  static const auto correct =
      make_program<3>("var", [](const Expr& mean_square, const Expr& count, const Expr& lost) {
        return mean_square * (count / scalar::maximum(count - lost, 0));
      });
  const Ints reduced = reduction_axes("var", axes, x.rank());
  Dim count = 1;
  for (const int64_t axis : reduced) count = count * x.dim(axis);
  // A graph keeps the plain mean, since it cannot know that an axis has a first element.
  const Tensor centre = tracer() != nullptr ? wide_mean(x, reduced) : mean_about_first(x, reduced);
  return elementwise(
      correct, {mean_square_about(x, centre, reduced, keepdim), size_tensor(count), correction},
      floating_type(x.dtype()));
}

Tensor batch_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& mean,
                  const Tensor& variance, double epsilon) {
  return call_one(kBatchNormOp, {x, weight, bias, mean, variance}, {{"epsilon", epsilon}});
}

}  // namespace upslope
