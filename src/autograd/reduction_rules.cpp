#include <cmath>
#include <limits>

#include "autograd/rules.h"
#include "core/dtype.h"
#include "core/error.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "ops/sequences.h"
#include "ops/softmax.h"
#include "upslope/ops.h"

namespace upslope::autograd {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A reduction's result or its gradient, in a shape that broadcasts against the input.
Tensor with_axes(const Tensor& reduced, Shape input, const Ints& axes) {
  if (reduced.rank() == 0 || reduced.rank() == std::ssize(input)) return reduced;
  for (const int64_t axis : axes) input[axis] = 1;
  return reshape(reduced, input);
}

Tensor wide_sum(const Tensors& inputs, const ProgramPtr& load, const Ints& axes) {
  const DType compute = compute_type(inputs[0].dtype());
  return reduce(inputs, {Reduction::sum, axes, true, compute, compute, load, nullptr})[0];
}

Tensors sum_rule(const Call& call, const ReduceOptions& options) {
  const bool is_mean = options.kind == Reduction::mean;
  const auto backward = [axes = options.axes, is_mean](const Step& step) -> Tensors {
    const Shape shape = step.input_shape(0);
    Tensor gradient = with_axes(step.grad(), shape, axes);
    if (is_mean) {
      Dim count = 1;
      for (const int64_t axis : axes) count = count * shape[axis];
      gradient = gradient / count.number();
    }
    return {expand(gradient, shape)};
  };
  return call.record(is_mean ? "MeanFunction" : "SumFunction", call.run(), {}, backward);
}

// Elements that tie share the gradient.
Tensors extreme_rule(const Call& call, const ReduceOptions& options) {
  const auto backward = [axes = options.axes](const Step& step) -> Tensors {
    const Tensor x = step.saved(0);
    const Tensor wins = logical_or(eq(x, with_axes(step.saved(1), x.shape(), axes)), isnan(x));
    const Tensor ties = reduce(Reduction::sum, wins, axes, true, DType::int64);
    return {where(wins, with_axes(step.grad(), x.shape(), axes) / ties, 0)};
  };
  const Tensors outputs = call.run();
  return call.record(options.kind == Reduction::max ? "MaxFunction" : "MinFunction", outputs,
                     {call.inputs[0], outputs[0]}, backward);
}

// Each element's gradient is the product of the others. Where just one of those is zero, that
// factor is kept as a value, so that the second derivative is right too.
Tensors product_rule(const Call& call, const ReduceOptions& options) {
  const auto backward = [axes = options.axes](const Step& step) -> Tensors {
    const Tensor x = cast(step.saved(0), compute_type(step.grad().dtype()));
    const auto of_others = [&](const Tensor& terms) {
      return wide_sum({terms}, nullptr, axes) - terms;
    };
    const Tensor is_zero = eq(x, 0);
    const Tensor factors = where(is_zero, 1, x);
    const Tensor other_zeros = of_others(cast(is_zero, x.dtype()));
    const Tensor zero_factor =
        where(eq(other_zeros, 0), 1, where(eq(other_zeros, 1), of_others(where(is_zero, x, 0)), 0));
    const Tensor others = reduce(Reduction::prod, factors, axes, true, x.dtype()) / factors;
    return {with_axes(step.grad(), x.shape(), axes) * others * zero_factor};
  };
  return call.record("ProdFunction", call.run(), {call.inputs[0]}, backward);
}

// The maximum m counts as a constant: all that is built on it is the same for any shift.
Tensors exp_sum_rule(const Call& call) {
  static const auto weigh = make_program<3>(
      "exp_sum_backward",
      [](const Expr& x, const Expr& top, const Expr& g) { return scalar::exp(x - top) * g; });
  // Elements of +inf share the gradient, and a row of nothing but -inf has none.
  static const auto weigh_infinities =
      make_program<3>("exp_sum_backward", [](const Expr& x, const Expr& top, const Expr& g) {
        const Expr is_infinite_top = scalar::eq(x, top) * scalar::eq(scalar::abs(top), kInfinity);
        return scalar::exp(scalar::where(is_infinite_top, scalar::minimum(top, 0), x - top)) * g;
      });
  const auto backward = [](const Step& step) -> Tensors {
    const Tensor x = step.saved(0);
    const Tensor top = step.saved(1);
    const bool is_plain = std::isfinite(sum(top).item());
    return {elementwise(is_plain ? weigh : weigh_infinities, Tensors{x, top, step.grad()},
                        top.dtype(), x.dtype())};
  };
  const Tensors parts = call.run();
  return {parts[0],
          call.record("ExpSumFunction", {parts[1]}, {call.inputs[0], parts[0]}, backward)[0]};
}

// Kept as a maximum and a sum: exp(x - result) would inherit the rounding of the result.
Tensors logsumexp_rule(const Call& call, const ReduceOptions& options) {
  static const auto join = make_program<2>(
      "logsumexp", [](const Expr& top, const Expr& excess) { return top + scalar::log1p(excess); });
  const Tensors parts = exp_sum(call.inputs[0], options.axes);
  const Tensor result = elementwise(join, parts, options.compute, options.dtype);
  return {options.keepdim ? result : squeeze(result, options.axes)};
}

// The load and the finish are recorded as the elementwise steps that they are.
Tensors in_separate_steps(const Call& call, ReduceOptions options) {
  const ProgramPtr load = std::exchange(options.load, nullptr);
  const ProgramPtr finish = std::exchange(options.finish, nullptr);
  const DType dtype = finish ? std::exchange(options.dtype, options.compute) : options.dtype;
  const Tensor x =
      load ? elementwise(load, call.inputs, options.compute, options.compute) : call.inputs[0];
  Tensors results = reduce({&x, 1}, options);
  if (finish) results[0] = elementwise(finish, results, options.compute, dtype);
  return results;
}

Tensors reduce_rule(const Call& call) {
  ReduceOptions options = reduce_options(call.attrs);
  if (!is_floating(options.dtype)) return call.run();
  if (options.load || options.finish) return in_separate_steps(call, options);
  options.axes = wrap_axes("reduce", options.axes, call.inputs[0].rank());
  switch (options.kind) {
    case Reduction::sum:
    case Reduction::mean:
      return sum_rule(call, options);
    case Reduction::prod:
      return product_rule(call, options);
    case Reduction::logsumexp:
      return logsumexp_rule(call, options);
    case Reduction::exp_sum:
      return exp_sum_rule(call);
    default:
      return extreme_rule(call, options);
  }
}

// These two would be right by their bodies, but this way need no further exponential or temporary.
Tensors softmax_rule(const Call& call) {
  static const auto program = make_program<3>(
      "softmax_backward",
      [](const Expr& g, const Expr& y, const Expr& mean) { return (g - mean) * y; });
  const auto backward = [axes = call.attrs.integers("axes")](const Step& step) -> Tensors {
    const Tensor y = step.saved(0);
    const Tensor mean = wide_sum({step.grad(), y}, program_of(ScalarOp::mul), axes);
    return {elementwise(program, {step.grad(), y, mean}, y.dtype())};
  };
  const Tensors outputs = call.run();
  return call.record("SoftmaxFunction", outputs, outputs, backward);
}

Tensors log_softmax_rule(const Call& call) {
  static const auto program = make_program<3>(
      "log_softmax_backward",
      [](const Expr& g, const Expr& y, const Expr& total) { return g - scalar::exp(y) * total; });
  const auto backward = [axes = call.attrs.integers("axes")](const Step& step) -> Tensors {
    const Tensor y = step.saved(0);
    return {elementwise(program, {step.grad(), y, wide_sum(step.grads, nullptr, axes)}, y.dtype())};
  };
  const Tensors outputs = call.run();
  return call.record("LogSoftmaxFunction", outputs, outputs, backward);
}

Tensors cumulate_rule(const Call& call) {
  if (call.attrs.get<std::string>("kind") != "sum") fail("only a running sum has a gradient");
  return call.record("CumsumFunction", call.run(), {}, [](const Step& step) -> Tensors {
    return {flip(cumulate(Cumulation::sum, flip(step.grad(), -1), -1), -1)};
  });
}

}  // namespace

void add_reduction_rules(Rules& rules) {
  rules.insert({{&kCumulateOp, cumulate_rule},
                {&kReduceOp, reduce_rule},
                {&kSoftmaxOp, softmax_rule},
                {&kLogSoftmaxOp, log_softmax_rule}});
}

}  // namespace upslope::autograd
