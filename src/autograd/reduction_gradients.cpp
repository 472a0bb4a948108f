// The gradients of reductions and scans.
#include <algorithm>
#include <cmath>

#include "autograd/gradients.h"
#include "core/dtype.h"
#include "core/jit_tracer.h"
#include "ops/creation.h"
#include "ops/dispatch/devices.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/movement.h"
#include "ops/reduce/reduce.h"
#include "ops/reduce/sequences.h"
#include "ops/reduce/softmax.h"
#include "ops/statistics/scans.h"
#include "upslope/ops.h"

namespace upslope::autograd {
namespace {

// A reduction's result or its gradient, in a shape that broadcasts against the input.
Tensor with_kept_axes(const Tensor& reduced, Shape input, const Ints& axes) {
  if (reduced.rank() == 0 || reduced.rank() == std::ssize(input)) return reduced;
  for (const int64_t axis : axes) input[axis] = 1;
  return reshape(reduced, input);
}

Tensors differentiate_sum(const Call& call, const ReduceOptions& options) {
  const bool is_mean = options.kind == Reduction::mean;
  const auto backward = [axes = options.axes, is_mean](const Step& step) -> Tensors {
    const Shape shape = step.input_shape(0);
    Tensor gradient = with_kept_axes(step.grad(), shape, axes);
    if (is_mean) gradient = gradient / element_count(shape, axes);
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

// The same by one division, on the CPU. Undefined unless every product is an ordinary number.
Tensor times_others_by_division(const Tensor& gradient, const Tensor& x, const Ints& axes) {
  static const auto divide = make_program<3>(
      "prod_backward",
      [](const Expr& all, const Expr& own, const Expr& g) { return all / own * g; });
  const Tensor all = reduce(Reduction::prod, x, axes, /*keepdim=*/true, DType::float64);
  const Tensor sizes = abs(all);
  if (x.numel() == 0 || !(amin(sizes).item() > 1e-100 && amax(sizes).item() < 1e100)) return {};
  return elementwise(divide, Tensors{all, x, gradient}, DType::float64, x.dtype());
}

Tensors differentiate_prod(const Call& call, const ReduceOptions& options) {
  const auto backward = [axes = options.axes](const Step& step) -> Tensors {
    const Tensor x = step.saved(0);
    const Tensor gradient = with_kept_axes(step.grad(), x.shape(), axes);
    // Partial products may leave float32's range. Not every GPU has float64.
    if (!is_cpu(device_of(x)))
      return {times_others(gradient, cast(x, compute_type(gradient.dtype())), axes)};
    const Tensor quick = is_grad_enabled() || !has_values(x)
                             ? Tensor()
                             : times_others_by_division(gradient, x, axes);
    return {quick.defined() ? quick : times_others(gradient, cast(x, DType::float64), axes)};
  };
  return call.record("ProdFunction", call.run(), {call.inputs[0]}, backward);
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

Tensor sums_from_the_end(const Tensor& terms) {
  return flip(scan(ScanKind::sum, flip(terms, -1), -1), -1);
}

// The gradient of a scan's running total, where `slopes` has the derivative of the next total by
// each one.
Tensor gradient_of_totals(const Tensor& gradient, const Tensor& slopes) {
  return flip(linear_recurrence(flip(slopes, -1), flip(gradient, -1)), -1);
}

Tensors cumprod_gradient(const Step& step) {
  const Tensor x = step.saved(0);
  const Tensor products = step.saved(1);
  // Dividing is quicker, but is right only if no product is near 0 or infinite.
  if (!is_grad_enabled() && has_values(x) && x.numel() > 0) {
    const Tensor sizes = abs(products);
    if (amin(sizes).item() > 1e-20 && amax(sizes).item() < 1e20)
      return {sums_from_the_end(step.grad() * products) / x};
  }
  return {gradient_of_totals(step.grad(), pad_axis(x, -1, -1, 1)) *
          pad_axis(products, -1, 1, -1, 1)};
}

Tensors logcumsumexp_gradient(const Step& step) {
  // As in logsumexp, a total of -inf passes no gradient on.
  const auto share = [](const Tensor& part, const Tensor& total) {
    return exp(part - where(eq(total, -INFINITY), 0, total));
  };
  const Tensor totals = step.saved(1);
  const Tensor slopes = share(totals, pad_axis(totals, -1, -1, 1, INFINITY));
  return {gradient_of_totals(step.grad(), slopes) * share(step.saved(0), totals)};
}

Tensors differentiate_scan(const Call& call) {
  const auto& kind = call.attrs.get<std::string>("kind");
  const Tensors outputs = call.run();
  if (kind == "sum") {
    return call.record("CumsumFunction", outputs, {},
                       [](const Step& step) { return Tensors{sums_from_the_end(step.grad())}; });
  }
  const Tensors saved{call.inputs[0], outputs[0]};
  return kind == "prod"
             ? call.record("CumprodFunction", outputs, saved, cumprod_gradient)
             : call.record("LogcumsumexpFunction", outputs, saved, logcumsumexp_gradient);
}

}  // namespace

void add_reduction_gradients(Formulas& formulas) {
  formulas.insert({{&kScanOp, differentiate_scan}, {&kReduceOp, differentiate_reduce}});
}

}  // namespace upslope::autograd
