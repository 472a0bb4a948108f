#include "ops/reduce/normalization.h"

#include <algorithm>

#include "core/dtype.h"
#include "core/error.h"
#include "kernels/cpu/decoder/row_kernels.h"
#include "kernels/cpu/reduce/normalize.h"
#include "ops/conv/conv.h"
#include "ops/creation.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/movement.h"
#include "ops/reduce/reduce.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// The variance takes a second pass over x, because E[x^2] - E[x]^2 loses its digits to
// cancellation.
Tensor mean_square_about(const Tensor& x, const Tensor& centre, const Ints& axes, bool keepdim) {
  static const auto squared_gap = make_program<2>(
      "squared_gap",
      [](const Expr& value, const Expr& mean) { return (value - mean) * (value - mean); });
  const DType compute = centre.dtype();
  return reduce(Tensors{x, centre}, {.kind = Reduction::mean,
                                     .axes = axes,
                                     .keepdim = keepdim,
                                     .compute = compute,
                                     .dtype = compute,
                                     .load = squared_gap})[0];
}

Tensor wide_mean(const Tensor& x, const Ints& axes) {
  return reduce(Reduction::mean, x, axes, true, compute_type(floating_type(x.dtype())));
}

// The first element plus the mean of the differences from it. That is exact for equal values, so
// their variance is exactly 0.
Tensor mean_about_first(const Tensor& x, const Ints& axes) {
  const DType compute = compute_type(floating_type(x.dtype()));
  Tensor first = x.detach();
  for (const int64_t axis : axes) first = slice(first, axis, 0, 1);
  first = cast(first, compute);
  return first + reduce(Tensors{x, first}, {.kind = Reduction::mean,
                                            .axes = axes,
                                            .keepdim = true,
                                            .compute = compute,
                                            .dtype = compute,
                                            .load = program_of(ScalarOp::sub)})[0];
}

// The inputs are x, a weight and a bias; the last two broadcast to x. A weight that is constant
// along the normalised axes is folded into the scale, which saves a multiply for each element.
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

TensorTypes normalize_shape_rule(std::span<const TensorType> inputs, const Attrs& attrs) {
  Shape shape = inputs[0].shape;
  Shape moments = shape;
  for (const int64_t axis : normalized_axes(attrs, std::ssize(shape))) moments[axis] = 1;
  for (const TensorType& parameter : inputs.subspan(1)) {
    shape = broadcast_shapes("layer_norm", shape, parameter.shape);
  }
  const DType dtype = floating_type(inputs[0].dtype);
  return {{dtype, shape}, {compute_type(dtype), moments}, {compute_type(dtype), moments}};
}

KernelPtr normalize_kernel(const Operands& operands, const Attrs& attrs) {
  return cpu::prepare_normalize(operands, normalized_axes(attrs, operands.inputs[0].rank()),
                                attrs.get<double>("epsilon"));
}

// The parameter may be undefined.
void check_per_channel(std::string_view op, const Tensor& values, const Tensor& x) {
  if (x.rank() < 2) fail("{}: the input needs a channel axis, but is {}", op, x.shape());
  if (values.defined() && (values.rank() != 1 || surely_differ(values.dim(0), x.dim(1)))) {
    fail("{}: a parameter is {}, but the input {} has {} channels", op, values.shape(), x.shape(),
         x.dim(1));
  }
}

// A parameter of each channel, shaped to broadcast against x; `fallback` if it is undefined.
Tensor channel_parameter(std::string_view op, const Tensor& values, const Tensor& x, int fallback) {
  check_per_channel(op, values, x);
  return values.defined() ? along_channels(values, x.rank()) : fallback;
}

// The last axes of x, which must have that shape.
Ints trailing_axes(std::string_view op, const Tensor& x, const Shape& shape) {
  const Shape whole = x.shape();
  const int64_t first = x.rank() - std::ssize(shape);
  if (shape.empty() || first < 0 || !may_be_equal({whole.begin() + first, whole.end()}, shape)) {
    fail("{}: the input {} does not end in the axes {}", op, whole, shape);
  }
  return axis_range(first, x.rank());
}

// Normalises by x's own statistics over `axes`, and moves the running ones toward those.
Tensor normalize_and_track(std::string_view op, const Tensor& x, const Ints& axes,
                           const Tensor& running_mean, const Tensor& running_var,
                           const BatchNormOptions& options) {
  static const auto blend =
      make_program<3>("blend", [](const Expr& old, const Expr& fresh, const Expr& share) {
        return old + (fresh - old) * share;
      });
  const Tensors inputs{x, channel_parameter(op, options.weight, x, 1),
                       channel_parameter(op, options.bias, x, 0)};
  for (const Tensor& running : {running_mean, running_var}) check_per_channel(op, running, x);
  Dim values = 1;
  for (const int64_t axis : axes) values = values * x.dim(axis);
  if (values == 1) {
    fail(
        "{}: training needs more than one value for each channel, but the input is {}; "
        "drop such a batch, or call eval()",
        op, x.shape());
  }
  const Tensors results =
      call(kNormalizeOp, inputs, {{"axes", to_shape(axes)}, {"epsilon", options.eps}});
  if (product(x.shape()) == 0) return results[0];

  const GradMode unrecorded(false);
  const auto by_channel = [&](const Tensor& moments) {
    return flatten(axes[0] == 0 ? moments.detach() : mean(moments.detach(), {0}));
  };
  const auto update = [&](const Tensor& running, const Tensor& fresh) {
    recorder().copy(running,
                    elementwise(blend, {running, fresh, options.momentum}, running.dtype()));
  };
  if (running_mean.defined()) update(running_mean, by_channel(results[1]));
  if (running_var.defined()) {
    const Tensor count = cast(size_tensor(values), results[2].dtype());
    update(running_var, by_channel(results[2]) * (count / (count - 1)));
  }
  return results[0];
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

TensorTypes rms_norm_rule(std::span<const TensorType> inputs, const Attrs&) {
  const TensorType& x = inputs[0];
  if (x.rank() == 0 || !is_floating(x.dtype) || !may_be_equal(inputs[1].shape, {x.shape.back()}))
    fail("rms_norm: a weight of {} does not fit {} {}", inputs[1].shape, x.dtype, x.shape);
  return {x};
}

// Nothing fuses a body, so this is written as two launches.
Tensors rms_norm_body(TensorSpan inputs, const Attrs& attrs) {
  static const auto square = make_program<1>("square", [](const Expr& x) { return x * x; });
  static const auto apply = make_program<3>(
      "rms_norm",
      [](const Expr& x, const Expr& scale, const Expr& weight) { return x * scale * weight; });
  const Tensor& x = inputs[0];
  const DType compute = compute_type(x.dtype());
  const ProgramPtr inverse_root = make_program<1>("rsqrt", [&](const Expr& mean) {
    return 1 / scalar::sqrt(mean + attrs.get<double>("epsilon"));
  });
  const Tensor scale = reduce({&x, 1}, {.kind = Reduction::mean,
                                        .axes = {x.rank() - 1},
                                        .keepdim = true,
                                        .compute = compute,
                                        .dtype = compute,
                                        .load = square,
                                        .finish = inverse_root})[0];
  return {elementwise(apply, {x, scale, inputs[1]}, x.dtype())};
}

}  // namespace

const Op kRmsNormOp{.name = "rms_norm",
                    .min_inputs = 2,
                    .attributes = {"epsilon"},
                    .shape_rule = rms_norm_rule,
                    .body = rms_norm_body,
                    .kernel =
                        [](const Operands& operands, const Attrs& attrs) {
                          return cpu::prepare_rms_norm(operands, attrs.get<double>("epsilon"));
                        },
                    .slice_rule = slice_by_rows};
const Op kBatchNormOp{
    .name = "batch_norm", .min_inputs = 5, .body = batch_norm_body, .is_inlined = true};
const Op kNormalizeOp{.name = "normalize",
                      .min_inputs = 3,
                      .attributes = {"axes", "epsilon"},
                      .shape_rule = normalize_shape_rule,
                      .body = normalize_body,
                      .kernel = normalize_kernel,
                      .output_order = normalize_order,
                      .is_inlined = true};
const Op kLayerNormOp{
    .name = "layer_norm",
    .min_inputs = 3,
    .attributes = {"axes", "epsilon"},
    .shape_rule =
        [](std::span<const TensorType> inputs, const Attrs& attrs) {
          return TensorTypes{normalize_shape_rule(inputs, attrs)[0]};
        },
    .body = [](TensorSpan inputs,
               const Attrs& attrs) { return Tensors{normalize_body(inputs, attrs)[0]}; },
    .kernel = normalize_kernel,
    .output_order = normalize_order,
    .slice_rule = layer_norm_slice_rule};
static const OpRegistration kRegistration{&kBatchNormOp, &kNormalizeOp, &kLayerNormOp, &kRmsNormOp};

Ints normalized_axes(const Attrs& attrs, int64_t rank) {
  return wrap_axes("layer_norm", attrs.integers("axes"), rank);
}

Ints normalize_order(std::span<const Layout> inputs, const Ints& sizes, const Attrs& attrs) {
  return cpu::normalize_order(inputs, normalized_axes(attrs, inputs[0].rank()), std::ssize(sizes));
}

bool varies_along(const Tensor& operand, const Ints& axes, int64_t rank) {
  return std::ranges::any_of(axes, [&](int64_t axis) {
    const int64_t own = wrap_axis("layer_norm", axis, rank) - (rank - operand.rank());
    return own >= 0 && operand.dim(own) != 1;
  });
}

Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                  const BatchNormOptions& options) {
  if (options.training) {
    Ints axes = axis_range(0, std::max<int64_t>(x.rank(), 2));
    axes.erase(1);
    return normalize_and_track("batch_norm", x, axes, running_mean, running_var, options);
  }
  if (!running_mean.defined() || !running_var.defined())
    fail("batch_norm: outside training it needs the running mean and variance");
  const auto or_filled = [&](const Tensor& parameter, double value) {
    if (parameter.defined()) return parameter;
    return to_device(full(running_mean.shape(), value, running_mean.dtype()),
                     running_mean.device());
  };
  // Backward reads the mean, which a pass in training mode may update before then.
  const Tensor mean = is_grad_enabled() ? clone(running_mean) : running_mean;
  return batch_norm_with(cast(x, floating_type(x.dtype())), or_filled(options.weight, 1),
                         or_filled(options.bias, 0), mean, running_var, options.eps);
}

Tensor normalize_groups(const Tensor& x, int64_t groups, const Tensor& weight, const Tensor& bias,
                        double epsilon) {
  if (groups < 1 || surely_differ(floor_div(x.dim(1), groups) * groups, x.dim(1))) {
    fail("group_norm: {} channels cannot be split into {} groups", x.dim(1), groups);
  }
  const auto by_group = [&](const Tensor& values) {
    Shape shape(x.rank(), 1);
    shape[0] = groups;
    shape[1] = -1;
    return values.defined() ? reshape(values, shape) : values;
  };
  const Tensor grouped = split_axis(x, 1, {groups, -1});
  return flatten(layer_norm_over(grouped, axis_range(2, grouped.rank()), by_group(weight),
                                 by_group(bias), epsilon),
                 1, 2);
}

Tensor group_norm(const Tensor& x, int64_t num_groups, const Tensor& weight, const Tensor& bias,
                  double eps) {
  for (const Tensor& parameter : {weight, bias}) check_per_channel("group_norm", parameter, x);
  return normalize_groups(x, num_groups, weight, bias, eps);
}

Tensor instance_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                     const BatchNormOptions& options) {
  constexpr std::string_view kName = "instance_norm";
  if (x.rank() < 3) fail("{}: the input {} has no axes after the channels", kName, x.shape());
  if (!options.training) {
    if (!running_mean.defined() || !running_var.defined())
      fail("{}: without use_input_stats it needs the running mean and variance", kName);
    return batch_norm(x, running_mean, running_var, options);
  }
  const Ints axes = axis_range(2, x.rank());
  if (running_mean.defined() || running_var.defined())
    return normalize_and_track(kName, x, axes, running_mean, running_var, options);
  return layer_norm_over(x, axes, channel_parameter(kName, options.weight, x, 1),
                         channel_parameter(kName, options.bias, x, 0), options.eps);
}

Tensor rms_norm_over(const Tensor& x, const Ints& axes, const Tensor& weight, double epsilon,
                     DType result) {
  const Tensor wide = cast(x, compute_type(floating_type(x.dtype())));
  const Tensor scaled = wide * rsqrt(mean(square(wide), axes, true) + epsilon);
  return cast(weight.defined() ? scaled * weight : scaled, result);
}

Tensor rms_norm(const Tensor& x, const Shape& shape, const Tensor& weight,
                std::optional<double> eps) {
  return rms_norm_over(x, trailing_axes("rms_norm", x, shape), weight,
                       eps.value_or(x.dtype() == DType::float64 ? 0x1p-52 : 0x1p-23),
                       floating_type(x.dtype()));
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
  const Ints axes = trailing_axes("layer_norm", x, shape);
  for (const Tensor& parameter : {weight, bias}) {
    if (parameter.defined() && !may_be_equal(parameter.shape(), shape)) {
      fail("layer_norm: the weight and the bias must be {}, not {}", shape, parameter.shape());
    }
  }
  return layer_norm_over(x, axes, weight, bias, eps);
}

Tensor var(const Tensor& x, const Ints& axes, double correction, bool keepdim) {
  static const auto correct =
      make_program<3>("var", [](const Expr& mean_square, const Expr& count, const Expr& bessel) {
        return mean_square * (count / scalar::maximum(count - bessel, 0));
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

Tensor batch_norm_with(const Tensor& x, const Tensor& weight, const Tensor& bias,
                       const Tensor& mean, const Tensor& variance, double epsilon) {
  return call_one(kBatchNormOp, {x, weight, bias, mean, variance}, {{"epsilon", epsilon}});
}

}  // namespace upslope
