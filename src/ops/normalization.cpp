#include "ops/normalization.h"

#include "core/dtype.h"
#include "core/error.h"
#include "ops/conv.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// Written as one multiply and one add, the form that folds into a convolution's weights.
Tensors batch_norm_body(TensorSpan inputs, const Attrs& attrs) {
  const Tensor& x = inputs[0];
  if (x.rank() < 2) fail("batch_norm: the input needs a channel axis, but is {}", x.shape());
  const auto parameter = [&](size_t index) {
    const Tensor& values = inputs[index];
    if (values.rank() != 1 || surely_differ(values.dim(0), x.dim(1))) {
      fail("batch_norm: a parameter is {}, but the input {} has {} channels", values.shape(),
           x.shape(), x.dim(1));
    }
    return along_channels(cast(values, compute_type(x.dtype())), x.rank());
  };
  const Tensor scale = parameter(1) / sqrt(parameter(4) + attrs.get<double>("epsilon"));
  const Tensor shift = parameter(2) - parameter(3) * scale;
  return {cast(x * scale + shift, x.dtype())};
}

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

// The inputs are x, a weight and a bias; the last two broadcast to x.
Tensors layer_norm_body(TensorSpan inputs, const Attrs& attrs) {
  static const auto normalize = make_program<5>(
      "layer_norm", [](const Expr& value, const Expr& mean, const Expr& scale, const Expr& weight,
                       const Expr& bias) { return (value - mean) * scale * weight + bias; });
  const Tensor& x = inputs[0];
  const auto [mean, scale] =
      normalizing_moments(x, attrs.integers("axes"), attrs.get<double>("epsilon"));
  return {elementwise(normalize, {x, mean, scale, inputs[1], inputs[2]}, floating_type(x.dtype()))};
}

const Op kBatchNormOp{
    .name = "batch_norm", .fewest_inputs = 5, .body = batch_norm_body, .dissolves = true};
const Op kLayerNormOp{.name = "layer_norm", .fewest_inputs = 3, .body = layer_norm_body};
const OpRegistration kRegistration{&kBatchNormOp, &kLayerNormOp};

}  // namespace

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
  return elementwise(correct,
                     {mean_square_about(x, wide_mean(x, reduced), reduced, keepdim),
                      size_tensor(count), correction},
                     floating_type(x.dtype()));
}

Tensor batch_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& mean,
                  const Tensor& variance, double epsilon) {
  return call_one(kBatchNormOp, {x, weight, bias, mean, variance}, {{"epsilon", epsilon}});
}

}  // namespace upslope
