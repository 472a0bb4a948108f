// Products, pooling and normalisation.
#include "autograd/rules.h"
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

Tensor turned(const Tensor& x) { return transpose(x, -2, -1); }

// One matrix that serves a whole batch gets its gradient from one tall product. It comes in the
// order in memory that the weights have, so that storing it takes no copy.
Tensor weight_gradient(const Tensor& x, const Tensor& gradient, int64_t rank, bool is_transposed) {
  if (rank == 2 && x.rank() > 2) {
    return weight_gradient(flatten(x, 0, -2), flatten(gradient, 0, -2), rank, is_transposed);
  }
  return is_transposed ? turned(matmul(turned(gradient), x)) : matmul(turned(x), gradient);
}

// The engine sums a bias's gradient down to its shape.
Tensors matmul_rule(const Call& call) {
  Tensors outputs = call.run();
  const bool is_transposed = call.inputs[1].strides().back() > 1;
  const auto backward = [is_transposed](const Step& step) {
    Tensors gradients(step.needs.size());
    if (step.needs[0]) gradients[0] = matmul(step.grad(), turned(step.saved(1)));
    if (step.needs[1]) {
      gradients[1] = weight_gradient(step.saved(0), step.grad(), std::ssize(step.input_shape(1)),
                                     is_transposed);
    }
    if (gradients.size() > 2) gradients[2] = step.grad();
    return gradients;
  };
  return call.record("MatMulFunction", std::move(outputs),
                     {call.keep_for(1, 0), call.keep_for(0, 1)}, backward);
}

Tensors conv_rule(const Call& call) {
  const auto backward = [attrs = call.attrs](const Step& step) {
    const Tensor& gradient = step.grad();
    Tensors gradients(step.needs.size());
    if (gradients.size() > 2 && step.needs[2]) {
      Ints others = axis_range(0, gradient.rank());
      others.erase(1);
      gradients[2] = sum(gradient, others);
    }
    if (step.needs[1])
      gradients[1] = conv_filter_gradient(gradient, step.saved(0), step.input_shape(1), attrs);
    if (step.needs[0])
      gradients[0] = conv_input_gradient(gradient, step.saved(1), step.input_shape(0), attrs);
    return gradients;
  };
  return call.record("ConvFunction", call.run(), {call.keep_for(1, 0), call.keep_for(0, 1)},
                     backward);
}

Tensors pool_rule(const Call& call) {
  const bool is_max = call.attrs.get<std::string>("kind") == "max";
  const auto backward = [attrs = call.attrs, is_max](const Step& step) -> Tensors {
    const Tensor& gradient = step.grad();
    if (is_max) return {pool_gradient(gradient, step.saved(0), step.saved(1), attrs)};
    return {pool_gradient(gradient, repeated(0, step.input_shape(0), gradient.dtype()), gradient,
                          attrs)};
  };
  const Tensors outputs = call.run();
  return call.record(is_max ? "MaxPoolFunction" : "SumPoolFunction", outputs,
                     is_max ? Tensors{call.inputs[0], outputs[0]} : Tensors{}, backward);
}

// With y = n w + b and n = (x - mean) scale, the gradient of x is
// (g w - mean(g w) - n mean(g w n)) scale.
class NormalizedGradients {
 public:
  NormalizedGradients(const Step& step, const Ints& axes, double epsilon)
      : g_(step.grad()), x_(step.saved(0)), weight_(step.saved(1)), axes_(axes) {
    // The saved moments have no history, which a second derivative needs.
    std::tie(mean_, scale_) = is_grad_enabled()
                                  ? normalizing_moments(x_, axes, epsilon)
                                  : std::pair(step.saved(2), rsqrt(step.saved(3) + epsilon));
  }

  // Where the weight is the same for all that is normalised together, two sums serve all three.
  Tensors with_shared_weight(bool needs_input) const {
    static const auto centred = make_program<3>(
        "normalize_backward",
        [](const Expr& g, const Expr& x, const Expr& mean) { return g * (x - mean); });
    static const auto combine = make_program<6>(
        "normalize_backward",
        [](const Expr& g, const Expr& x, const Expr& mean, const Expr& shift, const Expr& slope,
           const Expr& gain) { return (g - shift - (x - mean) * slope) * gain; });
    const Tensor plain = total({g_}, nullptr, axes_);
    const Tensor weighed = total({g_, x_, mean_}, centred, axes_) * scale_;
    if (!needs_input) return {Tensor(), weighed, plain};
    return {
        elementwise(combine,
                    {g_, x_, mean_, plain / count(), weighed * scale_ / count(), scale_ * weight_},
                    x_.dtype()),
        weighed, plain};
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
    const Tensor shift = total({g_, weight_}, program_of(ScalarOp::mul), axes_) / count();
    const Tensor slope = total({g_, weight_, x_, mean_}, centred, axes_) * square(scale_) / count();
    return elementwise(combine, {g_, weight_, x_, mean_, shift, slope, scale_}, x_.dtype());
  }

  Tensor of_weight() const {
    static const auto weigh = make_program<4>(
        "normalize_backward", [](const Expr& g, const Expr& x, const Expr& mean,
                                 const Expr& scale) { return g * (x - mean) * scale; });
    Ints repeats;
    for (int64_t axis = 0; axis < x_.rank(); ++axis) {
      if (!varies_along(weight_, {axis}, x_.rank())) repeats.push_back(axis);
    }
    return total({g_, x_, mean_, scale_}, weigh, repeats);
  }

 private:
  int64_t count() const { return x_.numel() / std::max<int64_t>(mean_.numel(), 1); }

  Tensor total(const Tensors& inputs, const ProgramPtr& load, const Ints& axes) const {
    const DType compute = mean_.dtype();
    return reduce(inputs, {Reduction::sum, axes, true, compute, compute, load, nullptr})[0];
  }

  Tensor g_;
  Tensor x_;
  Tensor weight_;
  Ints axes_;
  Tensor mean_;
  Tensor scale_;
};

Tensors normalize_rule(const Call& call) {
  const Ints axes = call.attrs.integers("axes");
  const auto varies = [&](size_t input) {
    return varies_along(call.inputs[input], axes, call.inputs[0].rank());
  };
  const auto backward = [axes, epsilon = call.attrs.get<double>("epsilon"),
                         is_shared = !varies(1) && !varies(2)](const Step& step) -> Tensors {
    const NormalizedGradients gradients(step, axes, epsilon);
    if (is_shared) return gradients.with_shared_weight(step.needs[0]);
    return {step.needs[0] ? gradients.of_input() : Tensor(),
            step.needs[1] ? gradients.of_weight() : Tensor(), step.grad()};
  };
  Tensors results = Call{kNormalizeOp, call.inputs, call.attrs}.run();
  call.record("NormalizeFunction", {results[0]},
              {call.inputs[0], call.inputs[1], results[1], results[2]}, backward);
  if (&call.op == &kLayerNormOp) results.resize(1);
  return results;
}

}  // namespace

void add_layer_rules(Rules& rules) {
  rules.insert({{&kMatmulOp, matmul_rule},
                {&kBiasedMatmulOp, matmul_rule},
                {&kConvOp, conv_rule},
                {&kBiasedConvOp, conv_rule},
                {&kPoolOp, pool_rule},
                {&kLayerNormOp, normalize_rule},
                {&kNormalizeOp, normalize_rule}});
}

}  // namespace upslope::autograd
