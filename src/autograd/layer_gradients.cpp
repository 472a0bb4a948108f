// The gradients of matmul, convolution, pooling and normalisation.
#include "autograd/gradients.h"
#include "ops/conv/conv.h"
#include "ops/conv/pool.h"
#include "ops/conv/window_gradients.h"
#include "ops/creation.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gemm/matmul.h"
#include "ops/reduce/normalization.h"
#include "ops/reduce/reduce.h"
#include "upslope/ops.h"

namespace upslope::autograd {
namespace {

Tensor transposed(const Tensor& x) { return transpose(x, -2, -1); }

// The gradient of w in x @ w, where w has that rank. If one matrix serves a whole batch, the batch
// is folded into K, so that one GEMM also sums over it. The result is transposed in memory if w is,
// so that storing it in grad() needs no copy.
Tensor weight_gradient(const Tensor& x, const Tensor& gradient, int64_t rank, bool is_transposed) {
  if (rank == 2 && x.rank() > 2) {
    return weight_gradient(flatten(x, 0, -2), flatten(gradient, 0, -2), rank, is_transposed);
  }
  return is_transposed ? transposed(matmul(transposed(gradient), x))
                       : matmul(transposed(x), gradient);
}

// The inputs are x, w and perhaps a bias, whose gradient the engine sums down to its shape.
Tensors differentiate_matmul(const Call& call) {
  Tensors outputs = call.run();
  const bool is_transposed = call.inputs[1].strides().back() > 1;
  const auto backward = [is_transposed](const Step& step) {
    Tensors gradients(step.needs.size());
    if (step.needs[0]) gradients[0] = matmul(step.grad(), transposed(step.saved(1)));
    if (step.needs[1]) {
      gradients[1] = weight_gradient(step.saved(0), step.grad(), std::ssize(step.input_shape(1)),
                                     is_transposed);
    }
    if (gradients.size() > 2) gradients[2] = step.grad();
    return gradients;
  };
  return call.record("MatMulFunction", std::move(outputs),
                     {call.if_needed_by(1, 0), call.if_needed_by(0, 1)}, backward);
}

// The inputs are x, the filters and perhaps a bias.
Tensors differentiate_conv(const Call& call) {
  const auto backward = [attrs = call.attrs](const Step& step) {
    const Tensor& gradient = step.grad();
    Tensors gradients(step.needs.size());
    if (gradients.size() > 2 && step.needs[2]) {
      Ints non_channel_axes = axis_range(0, gradient.rank());
      non_channel_axes.erase(1);
      gradients[2] = sum(gradient, non_channel_axes);
    }
    if (step.needs[1])
      gradients[1] = conv_filter_gradient(gradient, step.saved(0), step.input_shape(1), attrs);
    if (step.needs[0])
      gradients[0] = conv_input_gradient(gradient, step.saved(1), step.input_shape(0), attrs);
    return gradients;
  };
  return call.record("ConvFunction", call.run(), {call.if_needed_by(1, 0), call.if_needed_by(0, 1)},
                     backward);
}

Tensors differentiate_pool(const Call& call) {
  const bool is_max = call.attrs.get<std::string>("kind") == "max";
  const auto backward = [attrs = call.attrs, is_max](const Step& step) -> Tensors {
    const Tensor& gradient = step.grad();
    if (is_max) return {pool_gradient(gradient, step.saved(0), step.saved(1), attrs)};
    // The gradient of a sum depends on no values, so placeholders stand for the input and result.
    return {pool_gradient(gradient, repeated(0, step.input_shape(0), gradient.dtype()), gradient,
                          attrs)};
  };
  const Tensors outputs = call.run();
  return call.record(is_max ? "MaxPoolFunction" : "SumPoolFunction", outputs,
                     is_max ? Tensors{call.inputs[0], outputs[0]} : Tensors{}, backward);
}

// The gradients of y = n * w + b, where n = (x - mean) * scale and scale = rsqrt(variance + eps).
// With g the gradient of y, and means taken over the normalised axes:
//   dx = (g * w - mean(g * w) - n * mean(g * w * n)) * scale
//   dw = sum(g * n)
//   db = sum(g)
// The saved tensors are x, w, the mean and the variance.
class NormalizedGradients {
 public:
  NormalizedGradients(const Step& step, const Ints& axes, double epsilon)
      : g_(step.grad()), x_(step.saved(0)), weight_(step.saved(1)), axes_(axes) {
    // A second derivative needs the moments' history, which the saved ones lack: recompute them.
    std::tie(mean_, scale_) = is_grad_enabled()
                                  ? normalizing_moments(x_, axes, epsilon)
                                  : std::pair(step.saved(2), rsqrt(step.saved(3) + epsilon));
  }

  // {dx, dw, db}, if w and b are constant along the normalised axes, as in batch norm. Then w
  // factors out of the means, and two sums serve all three gradients.
  Tensors with_uniform_weight(bool needs_input) const {
    static const auto centred = make_program<3>(
        "normalize_backward",
        [](const Expr& g, const Expr& x, const Expr& mean) { return g * (x - mean); });
    static const auto combine = make_program<6>(
        "normalize_backward",
        [](const Expr& g, const Expr& x, const Expr& mean, const Expr& shift, const Expr& slope,
           const Expr& gain) { return (g - shift - (x - mean) * slope) * gain; });
    const Tensor sum_g = sum_of({g_}, nullptr, axes_);
    const Tensor sum_gn = sum_of({g_, x_, mean_}, centred, axes_) * scale_;
    if (!needs_input) return {Tensor(), sum_gn, sum_g};
    return {
        elementwise(combine,
                    {g_, x_, mean_, sum_g / count(), sum_gn * scale_ / count(), scale_ * weight_},
                    x_.dtype()),
        sum_gn, sum_g};
  }

  Tensor of_input() const {
    static const auto centred = make_program<4>(
        "normalize_backward", [](const Expr& g, const Expr& weight, const Expr& x,
                                 const Expr& mean) { return g * weight * (x - mean); });
    static const auto combine = make_program<7>(
        "normalize_backward", [](const Expr& g, const Expr& weight, const Expr& x, const Expr& mean,
                                 const Expr& shift, const Expr& slope, const Expr& scale) {
          return (g * weight - shift - (x - mean) * slope) * scale;
        });
    const Tensor shift = sum_of({g_, weight_}, program_of(ScalarOp::mul), axes_) / count();
    const Tensor slope =
        sum_of({g_, weight_, x_, mean_}, centred, axes_) * square(scale_) / count();
    return elementwise(combine, {g_, weight_, x_, mean_, shift, slope, scale_}, x_.dtype());
  }

  Tensor of_weight() const {
    static const auto times_normalized = make_program<4>(
        "normalize_backward", [](const Expr& g, const Expr& x, const Expr& mean,
                                 const Expr& scale) { return g * (x - mean) * scale; });
    Ints broadcast_axes;
    for (int64_t axis = 0; axis < x_.rank(); ++axis) {
      if (!varies_along(weight_, {axis}, x_.rank())) broadcast_axes.push_back(axis);
    }
    return sum_of({g_, x_, mean_, scale_}, times_normalized, broadcast_axes);
  }

 private:
  // How many elements are normalised together.
  int64_t count() const { return x_.numel() / std::max<int64_t>(mean_.numel(), 1); }

  // Sums load(inputs) over the axes, and keeps them. With no `load`, sums the one input.
  Tensor sum_of(const Tensors& inputs, const ProgramPtr& load, const Ints& axes) const {
    const DType compute = mean_.dtype();
    return reduce(inputs, {.kind = Reduction::sum,
                           .axes = axes,
                           .keepdim = true,
                           .compute = compute,
                           .dtype = compute,
                           .load = load})[0];
  }

  Tensor g_;
  Tensor x_;
  Tensor weight_;
  Ints axes_;
  Tensor mean_;
  Tensor scale_;
};

Tensors differentiate_normalize(const Call& call) {
  const Ints axes = call.attrs.integers("axes");
  const auto varies = [&](size_t input) {
    return varies_along(call.inputs[input], axes, call.inputs[0].rank());
  };
  const bool has_uniform_weight = !varies(1) && !varies(2);
  const double epsilon = call.attrs.get<double>("epsilon");
  const auto backward = [axes, epsilon, has_uniform_weight](const Step& step) -> Tensors {
    const NormalizedGradients gradients(step, axes, epsilon);
    if (has_uniform_weight) return gradients.with_uniform_weight(step.needs[0]);
    return {step.needs[0] ? gradients.of_input() : Tensor(),
            step.needs[1] ? gradients.of_weight() : Tensor(), step.grad()};
  };
  // Run kNormalizeOp for a layer norm too, since it also returns the moments.
  Tensors results = Call{.op = kNormalizeOp, .inputs = call.inputs, .attrs = call.attrs}.run();
  call.record("NormalizeFunction", {results[0]},
              {call.inputs[0], call.inputs[1], results[1], results[2]}, backward);
  if (&call.op == &kLayerNormOp) results.resize(1);
  return results;
}

}  // namespace

void add_layer_gradients(Formulas& formulas) {
  formulas.insert({{&kMatmulOp, differentiate_matmul},
                   {&kBiasedMatmulOp, differentiate_matmul},
                   {&kConvOp, differentiate_conv},
                   {&kBiasedConvOp, differentiate_conv},
                   {&kPoolOp, differentiate_pool},
                   {&kLayerNormOp, differentiate_normalize},
                   {&kNormalizeOp, differentiate_normalize}});
}

}  // namespace upslope::autograd
