// The gradients of reductions, softmax, cross-entropy and scans.
#include <algorithm>
#include <cmath>
#include <limits>

#include "autograd/gradients.h"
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
Tensor with_kept_axes(const Tensor& reduced, Shape input, const Ints& axes) {
  if (reduced.rank() == 0 || reduced.rank() == std::ssize(input)) return reduced;
  for (const int64_t axis : axes) input[axis] = 1;
  return reshape(reduced, input);
}

// Sums load(inputs) over the axes, and keeps them. The result stays in the compute type.
Tensor wide_sum(const Tensors& inputs, const ProgramPtr& load, const Ints& axes) {
  const DType compute = compute_type(inputs[0].dtype());
  return reduce(inputs, {.kind = Reduction::sum,
                         .axes = axes,
                         .keepdim = true,
                         .compute = compute,
                         .dtype = compute,
                         .load = load})[0];
}

Tensors differentiate_sum(const Call& call, const ReduceOptions& options) {
  const bool is_mean = options.kind == Reduction::mean;
  const auto backward = [axes = options.axes, is_mean](const Step& step) -> Tensors {
    const Shape shape = step.input_shape(0);
    Tensor gradient = with_kept_axes(step.grad(), shape, axes);
    if (is_mean) {
      Dim count = 1;
      for (const int64_t axis : axes) count = count * shape[axis];
      gradient = gradient / count.number();
    }
    return {expand(gradient, shape)};
  };
  return call.record(is_mean ? "MeanFunction" : "SumFunction", call.run(), {}, backward);
}

// Elements that tie share the gradient equally.
Tensors differentiate_max_or_min(const Call& call, const ReduceOptions& options) {
  const auto backward = [axes = options.axes](const Step& step) -> Tensors {
    const Tensor x = step.saved(0);
    const Tensor is_extreme =
        logical_or(eq(x, with_kept_axes(step.saved(1), x.shape(), axes)), isnan(x));
    const Tensor ties = reduce(Reduction::sum, is_extreme, axes, /*keepdim=*/true, DType::int64);
    return {where(is_extreme, with_kept_axes(step.grad(), x.shape(), axes) / ties, 0)};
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

Tensors differentiate_prod(const Call& call, const ReduceOptions& options) {
  const auto backward = [axes = options.axes](const Step& step) -> Tensors {
    // Partial products may leave float32's range. Not every GPU has float64.
    const DType wide =
        is_cpu(device_of(step.grad())) ? DType::float64 : compute_type(step.grad().dtype());
    const Tensor x = cast(step.saved(0), wide);
    return {times_others(with_kept_axes(step.grad(), x.shape(), axes), x, axes)};
  };
  return call.record("ProdFunction", call.run(), {call.inputs[0]}, backward);
}

// exp(scores - maxima) * gradient, in the scores' type.
Tensor exp_sum_gradient(const Tensor& scores, const Tensor& maxima, const Tensor& gradient) {
  static const auto finite_case = make_program<3>(
      "exp_sum_backward",
      [](const Expr& x, const Expr& peak, const Expr& g) { return scalar::exp(x - peak) * g; });
  // Avoids inf - inf: elements of +inf share the gradient, and a row of only -inf gets zeros.
  static const auto general_case =
      make_program<3>("exp_sum_backward", [](const Expr& x, const Expr& peak, const Expr& g) {
        const Expr is_infinite_peak =
            scalar::eq(x, peak) * scalar::eq(scalar::abs(peak), kInfinity);
        return scalar::exp(scalar::where(is_infinite_peak, scalar::minimum(peak, 0), x - peak)) * g;
      });
  const bool is_finite = std::isfinite(sum(maxima).item());
  return elementwise(is_finite ? finite_case : general_case, Tensors{scores, maxima, gradient},
                     maxima.dtype(), scores.dtype());
}

// exp_sum gives a row's maximum, `peak`, and `excess` = sum(exp(x - peak)) - 1. Only the second is
// differentiated: softmax and logsumexp are the same for any shift, so the peak acts as a constant.
Tensors differentiate_exp_sum(const Call& call) {
  const auto backward = [](const Step& step) -> Tensors {
    return {exp_sum_gradient(step.saved(0), step.saved(1), step.grad())};
  };
  const Tensors parts = call.run();
  return {parts[0],
          call.record("ExpSumFunction", {parts[1]}, {call.inputs[0], parts[0]}, backward)[0]};
}

// Recorded as exp_sum and a logarithm. The usual gradient, exp(x - result), would inherit the
// rounding error of the result.
Tensors differentiate_logsumexp(const Call& call, const ReduceOptions& options) {
  static const auto join = make_program<2>("logsumexp", [](const Expr& peak, const Expr& excess) {
    return peak + scalar::log1p(excess);
  });
  const Tensors parts = exp_sum(call.inputs[0], options.axes);
  const Tensor result = elementwise(join, parts, options.compute, options.dtype);
  return {options.keepdim ? result : squeeze(result, options.axes)};
}

// Splits a reduction with a fused `load` or `finish` program into operators that are each recorded.
Tensors differentiate_unfused(const Call& call, ReduceOptions options) {
  const ProgramPtr load = std::exchange(options.load, nullptr);
  const ProgramPtr finish = std::exchange(options.finish, nullptr);
  const DType dtype = finish ? std::exchange(options.dtype, options.compute) : options.dtype;
  const Tensor x =
      load ? elementwise(load, call.inputs, options.compute, options.compute) : call.inputs[0];
  Tensors results = reduce({&x, 1}, options);
  if (finish) results[0] = elementwise(finish, results, options.compute, dtype);
  return results;
}

Tensors differentiate_reduce(const Call& call) {
  ReduceOptions options = reduce_options(call.attrs);
  if (!is_floating(options.dtype)) return call.run();
  if (options.load || options.finish) return differentiate_unfused(call, options);
  options.axes = wrap_axes("reduce", options.axes, call.inputs[0].rank());
  switch (options.kind) {
    case Reduction::sum:
    case Reduction::mean:
      return differentiate_sum(call, options);
    case Reduction::prod:
      return differentiate_prod(call, options);
    case Reduction::logsumexp:
      return differentiate_logsumexp(call, options);
    case Reduction::exp_sum:
      return differentiate_exp_sum(call);
    default:
      return differentiate_max_or_min(call, options);
  }
}

// Cross-entropy with class indices. The target class's gradient is p - 1, which cancels when p is
// near 1, so it is computed from the other classes' probabilities instead.
Tensors differentiate_picked_loss(const Call& call) {
  static const auto of_picked = make_program<4>(
      "cross_entropy_backward",
      [](const Expr& picked, const Expr& peak, const Expr& excess, const Expr& g) {
        const Expr is_infinite_peak =
            scalar::eq(picked, peak) * scalar::eq(scalar::abs(peak), kInfinity);
        return (scalar::expm1(scalar::where(is_infinite_peak, 0, picked - peak)) - excess) * g;
      });
  const Ints axes{call.inputs[0].rank() - 1};
  const auto backward = [axes](const Step& step) -> Tensors {
    const Tensor x = step.saved(0);
    const Tensors picks = element_indices(x, -1, step.saved(1));
    // A second derivative needs the sum's history, which the saved one lacks: recompute it.
    const Tensors parts =
        is_grad_enabled() ? exp_sum(x, axes) : Tensors{step.saved(2), step.saved(3)};
    const Tensor scale = step.grad() / (parts[1] + 1);
    const Tensor picked =
        elementwise(of_picked, {gather_slices(x, picks), parts[0], parts[1], scale}, x.dtype());
    return {scatter_slices(exp_sum_gradient(x, parts[0], scale), picks, picked, Combine::replace),
            Tensor()};
  };
  const Tensor x = call.inputs[0].detach();
  const Tensors parts = exp_sum(x, axes);
  return call.record("CrossEntropyFunction",
                     {negative_log_softmax(gather(x, -1, call.inputs[1]), parts)},
                     {call.inputs[0], call.inputs[1], parts[0], parts[1]}, backward);
}

// How much care the gradient of a softmax row needs, in increasing order. A row is near-certain if
// one probability is close to 1.
enum class RowKind : uint8_t { ordinary, near_certain, not_finite };

// `parts` is the result of exp_sum. The program gives each row's RowKind as a number: 0, 1 or 2.
RowKind worst_row_kind(const Tensors& parts) {
  static const auto kind = make_program<2>("row_kind", [](const Expr& peak, const Expr& excess) {
    constexpr double kMinSafeExcess = 1.0 / 32;  // above it, 1 - p loses at most five bits
    return scalar::where(scalar::lt(scalar::abs(peak) + excess, kInfinity),
                         scalar::lt(0, excess) * scalar::lt(excess, kMinSafeExcess), 2);
  });
  const DType compute = parts[0].dtype();
  const Ints axes = axis_range(0, parts[0].rank());
  const ReduceOptions options{
      .kind = Reduction::max, .axes = axes, .compute = compute, .dtype = compute, .load = kind};
  const double worst = reduce(parts, options)[0].item();
  if (worst == 2) return RowKind::not_finite;
  return worst == 1 ? RowKind::near_certain : RowKind::ordinary;
}

// The gradient of softmax or log_softmax, from its result. Differentiating their bodies would also
// be correct, but would cost a further exponential and temporaries.
template <bool IsLog>
Tensor softmax_gradient(const Tensor& gradient, Tensor result, const Ints& axes, RowKind rows) {
  constexpr const char* kName = IsLog ? "log_softmax_backward" : "softmax_backward";
  static constexpr auto formula = [](const Expr& g, const Expr& y, const Expr& total) {
    return IsLog ? g - scalar::exp(y) * total : (g - total) * y;
  };
  static const auto plain = make_program<3>(kName, formula);
  // A row's gradients must sum to 0, so their actual sum, the residual, is what a near-certain
  // element lost to cancellation. Subtracting it in proportion to the probabilities restores that.
  static const auto refined = make_program<4>(
      kName, [](const Expr& g, const Expr& y, const Expr& total, const Expr& residual) {
        return formula(g, y, total) - (IsLog ? scalar::exp(y) : y) * residual;
      });
  // A fully masked row is NaN. If nothing used it (its gradient is all zero), that must not spread.
  if (rows == RowKind::not_finite) {
    result = where(logical_and(isnan(result), logical_not(any(gradient, axes, true))), 0, result);
  }
  Tensors operands{gradient, result};
  operands.push_back(IsLog ? wide_sum({gradient}, nullptr, axes)
                           : wide_sum(operands, program_of(ScalarOp::mul), axes));
  if (rows != RowKind::ordinary) operands.push_back(wide_sum(operands, plain, axes));
  return elementwise(rows == RowKind::ordinary ? plain : refined, operands,
                     compute_type(result.dtype()), result.dtype());
}

template <bool IsLog>
Tensors differentiate_softmax(const Call& call) {
  const Ints axes = call.attrs.integers("axes");
  const Tensor x = call.inputs[0].detach();
  const Tensors parts = exp_sum(x, axes);
  const RowKind rows = call.attrs.has("quick_gradient") ? RowKind::ordinary : worst_row_kind(parts);
  const auto backward = [axes, rows](const Step& step) -> Tensors {
    return {softmax_gradient<IsLog>(step.grad(), step.saved(0), axes, rows)};
  };
  const Tensors outputs{(IsLog ? log_softmax_from : softmax_from)(x, parts)};
  return call.record(IsLog ? "LogSoftmaxFunction" : "SoftmaxFunction", outputs, outputs, backward);
}

Tensors differentiate_scan(const Call& call) {
  if (call.attrs.get<std::string>("kind") != "sum")
    fail("scan: only a cumulative sum has a gradient");
  return call.record("CumsumFunction", call.run(), {}, [](const Step& step) -> Tensors {
    return {flip(scan(ScanKind::sum, flip(step.grad(), -1), -1), -1)};
  });
}

}  // namespace

void add_reduction_gradients(Formulas& formulas) {
  formulas.insert({{&kScanOp, differentiate_scan},
                   {&kReduceOp, differentiate_reduce},
                   {&kPickedLossOp, differentiate_picked_loss},
                   {&kSoftmaxOp, differentiate_softmax<false>},
                   {&kLogSoftmaxOp, differentiate_softmax<true>}});
}

}  // namespace upslope::autograd
