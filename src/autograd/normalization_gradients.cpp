// The gradients of layer norm, batch norm and group norm.
#include "autograd/gradients.h"
#include "ops/elementwise/elementwise.h"
#include "ops/reduce/normalization.h"
#include "ops/reduce/reduce.h"
#include "upslope/ops.h"

namespace upslope::autograd {
namespace {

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

void add_normalization_gradients(Formulas& formulas) {
  formulas.insert(
      {{&kLayerNormOp, differentiate_normalize}, {&kNormalizeOp, differentiate_normalize}});
}

}  // namespace upslope::autograd
