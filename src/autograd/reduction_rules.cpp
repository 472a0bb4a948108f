#include <algorithm>
#include <cmath>
#include <limits>

#include "autograd/rules.h"
#include "core/dtype.h"
#include "core/error.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/movement.h"
#include "ops/reduce/losses.h"
#include "ops/reduce/reduce.h"
#include "ops/reduce/sequences.h"
#include "ops/reduce/softmax.h"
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

// For each element, the gradient times the product of the other elements. It multiplies the halves
// of an axis and recurses; with no division, zeros and infinities need no special case.
Tensor times_others(const Tensor& gradient, const Tensor& x, const Ints& axes) {
  const auto* axis = std::ranges::find_if(axes, [&](int64_t each) { return x.size(each) > 1; });
  if (axis == axes.end()) return expand(gradient, x.shape());
  const int64_t size = x.size(*axis);
  const int64_t half = ceil_div(size, 2);
  const std::vector<Tensor> halves = split(pad_axis(x, *axis, 0, size % 2, 1), {half, half}, *axis);
  const Tensor outer = times_others(gradient, halves[0] * halves[1], axes);
  return narrow(cat({outer * halves[1], outer * halves[0]}, *axis), *axis, 0, size);
}

Tensors product_rule(const Call& call, const ReduceOptions& options) {
  const auto backward = [axes = options.axes](const Step& step) -> Tensors {
    // Partial products may leave float32's range. Not every GPU has float64.
    const DType wide =
        is_cpu(device_of(step.grad())) ? DType::float64 : compute_type(step.grad().dtype());
    const Tensor x = cast(step.saved(0), wide);
    return {times_others(with_axes(step.grad(), x.shape(), axes), x, axes)};
  };
  return call.record("ProdFunction", call.run(), {call.inputs[0]}, backward);
}

// exp(scores - tops) * gradient, in the scores' type.
Tensor exp_sum_gradient(const Tensor& scores, const Tensor& tops, const Tensor& gradient) {
  static const auto weigh = make_program<3>(
      "exp_sum_backward",
      [](const Expr& x, const Expr& top, const Expr& g) { return scalar::exp(x - top) * g; });
  // Elements of +inf share the gradient, and a row of nothing but -inf has none.
  static const auto weigh_infinities =
      make_program<3>("exp_sum_backward", [](const Expr& x, const Expr& top, const Expr& g) {
        const Expr is_infinite_top = scalar::eq(x, top) * scalar::eq(scalar::abs(top), kInfinity);
        return scalar::exp(scalar::where(is_infinite_top, scalar::minimum(top, 0), x - top)) * g;
      });
  const bool is_plain = std::isfinite(sum(tops).item());
  return elementwise(is_plain ? weigh : weigh_infinities, Tensors{scores, tops, gradient},
                     tops.dtype(), scores.dtype());
}

// The maximum m counts as a constant: all that is built on it is the same for any shift.
Tensors exp_sum_rule(const Call& call) {
  const auto backward = [](const Step& step) -> Tensors {
    return {exp_sum_gradient(step.saved(0), step.saved(1), step.grad())};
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

// The picked class's gradient is its probability less 1. Taken as that difference it would cancel,
// so it is made from the other classes' probabilities.
Tensors picked_loss_rule(const Call& call) {
  static const auto of_picked = make_program<4>(
      "cross_entropy_backward",
      [](const Expr& picked, const Expr& top, const Expr& excess, const Expr& g) {
        const Expr is_infinite_top =
            scalar::eq(picked, top) * scalar::eq(scalar::abs(top), kInfinity);
        return (scalar::expm1(scalar::where(is_infinite_top, 0, picked - top)) - excess) * g;
      });
  const Ints axes{call.inputs[0].rank() - 1};
  const auto backward = [axes](const Step& step) -> Tensors {
    const Tensor x = step.saved(0);
    const Tensors picks = element_indices(x, -1, step.saved(1));
    // The saved sum has no history, which a second derivative needs.
    const Tensors parts =
        is_grad_enabled() ? exp_sum(x, axes) : Tensors{step.saved(2), step.saved(3)};
    const Tensor share = step.grad() / (parts[1] + 1);
    const Tensor picked =
        elementwise(of_picked, {gather_slices(x, picks), parts[0], parts[1], share}, x.dtype());
    return {scatter_slices(exp_sum_gradient(x, parts[0], share), picks, picked, Combine::replace),
            Tensor()};
  };
  const Tensor x = call.inputs[0].detach();
  const Tensors parts = exp_sum(x, axes);
  return call.record("CrossEntropyFunction",
                     {negative_log_softmax(gather(x, -1, call.inputs[1]), parts)},
                     {call.inputs[0], call.inputs[1], parts[0], parts[1]}, backward);
}

// The hardest kind of row that a softmax has.
enum class Rows : uint8_t { ordinary, near_certain, not_finite };

Rows hardest_rows(const Tensors& parts) {
  static const auto kind = make_program<2>("row_kind", [](const Expr& top, const Expr& excess) {
    constexpr double kMinSafeExcess = 1.0 / 32;  // above it, 1 - p loses at most five bits
    return scalar::where(scalar::lt(scalar::abs(top) + excess, kInfinity),
                         scalar::lt(0, excess) * scalar::lt(excess, kMinSafeExcess), 2);
  });
  const DType compute = parts[0].dtype();
  const Ints axes = axis_range(0, parts[0].rank());
  const double hardest =
      reduce(parts, {Reduction::max, axes, false, compute, compute, kind, nullptr})[0].item();
  if (hardest == 2) return Rows::not_finite;
  return hardest == 1 ? Rows::near_certain : Rows::ordinary;
}

// Both would be right by their bodies, but this way need no further exponential or temporary.
template <bool IsLog>
Tensor softmax_gradient(const Tensor& gradient, Tensor result, const Ints& axes, Rows rows) {
  constexpr const char* kName = IsLog ? "log_softmax_backward" : "softmax_backward";
  static constexpr auto formula = [](const Expr& g, const Expr& y, const Expr& total) {
    return IsLog ? g - scalar::exp(y) * total : (g - total) * y;
  };
  static const auto plain = make_program<3>(kName, formula);
  // A row's gradients add up to 0. What a near-certain element loses to cancellation shows as the
  // residue of that sum, and goes back to it in proportion to its probability.
  static const auto refined = make_program<4>(
      kName, [](const Expr& g, const Expr& y, const Expr& total, const Expr& residue) {
        return formula(g, y, total) - (IsLog ? scalar::exp(y) : y) * residue;
      });
  // A fully masked row is NaN, which is harmless if nothing read it.
  if (rows == Rows::not_finite) {
    result = where(logical_and(isnan(result), logical_not(any(gradient, axes, true))), 0, result);
  }
  Tensors operands{gradient, result};
  operands.push_back(IsLog ? wide_sum({gradient}, nullptr, axes)
                           : wide_sum(operands, program_of(ScalarOp::mul), axes));
  if (rows != Rows::ordinary) operands.push_back(wide_sum(operands, plain, axes));
  return elementwise(rows == Rows::ordinary ? plain : refined, operands,
                     compute_type(result.dtype()), result.dtype());
}

template <bool IsLog>
Tensors softmax_rule(const Call& call) {
  const Ints axes = call.attrs.integers("axes");
  const Tensor x = call.inputs[0].detach();
  const Tensors parts = exp_sum(x, axes);
  const Rows rows = call.attrs.has("quick_gradient") ? Rows::ordinary : hardest_rows(parts);
  const auto backward = [axes, rows](const Step& step) -> Tensors {
    return {softmax_gradient<IsLog>(step.grad(), step.saved(0), axes, rows)};
  };
  const Tensors outputs{(IsLog ? log_softmax_from : softmax_from)(x, parts)};
  return call.record(IsLog ? "LogSoftmaxFunction" : "SoftmaxFunction", outputs, outputs, backward);
}

Tensors scan_rule(const Call& call) {
  if (call.attrs.get<std::string>("kind") != "sum") fail("only a running sum has a gradient");
  return call.record("CumsumFunction", call.run(), {}, [](const Step& step) -> Tensors {
    return {flip(scan(ScanKind::sum, flip(step.grad(), -1), -1), -1)};
  });
}

}  // namespace

void add_reduction_rules(Rules& rules) {
  rules.insert({{&kScanOp, scan_rule},
                {&kReduceOp, reduce_rule},
                {&kPickedLossOp, picked_loss_rule},
                {&kSoftmaxOp, softmax_rule<false>},
                {&kLogSoftmaxOp, softmax_rule<true>}});
}

}  // namespace upslope::autograd
