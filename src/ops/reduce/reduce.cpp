#include "ops/reduce/reduce.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/dtype.h"
#include "core/error.h"
#include "core/integer_range.h"
#include "kernels/cpu/reduce/reduce.h"
#include "kernels/gpu/kernels.h"
#include "ops/elementwise/elementwise.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

constexpr std::array<std::string_view, 9> kKindNames = {
    "sum", "mean", "prod", "max", "min", "argmax", "argmin", "logsumexp", "exp_sum"};

Reduction parse_kind(std::string_view name) {
  const auto* found = std::ranges::find(kKindNames, name);
  if (found == kKindNames.end()) {
    fail("reduce: the kind '{}' is unknown to this release; update Upslope", name);
  }
  return static_cast<Reduction>(found - kKindNames.begin());
}

const ProgramPtr& load_of(const ReduceOptions& options) {
  return options.load ? options.load : identity_program();
}

TensorTypes shape_rule(std::span<const TensorType> inputs, const Attrs& attrs) {
  const ReduceOptions options = reduce_options(attrs);
  const std::string_view name = to_string(options.kind);
  Shape shape = program_shape(*load_of(options), inputs, options.compute);
  const Ints axes = wrap_axes(name, options.axes, std::ssize(shape));

  const bool has_two_outputs = options.kind == Reduction::exp_sum;
  if ((has_two_outputs || options.kind == Reduction::logsumexp) && !is_floating(options.compute)) {
    fail("{}: is not defined on integers", name);
  }
  if (finds_position(options.kind)) {
    if (axes.size() > 1) fail("{}: takes one axis, not {}", name, axes);
    if (!axes.empty() && shape[axes[0]] == 0) fail("{}: axis {} is empty", name, axes[0]);
  }
  if (options.finish) {
    if (has_two_outputs || finds_position(options.kind)) fail("{}: cannot have a finish", name);
    program_shape(*options.finish, inputs.first(1), options.compute);
  }
  for (size_t i = axes.size(); i-- > 0;) {
    shape[axes[i]] = 1;
    if (!options.keepdim) shape.erase(axes[i]);
  }
  return TensorTypes(has_two_outputs ? 2 : 1, {options.dtype, shape});
}

KernelPtr make_kernel(const Operands& operands, const Attrs& attrs) {
  const ReduceOptions options = reduce_options(attrs);
  Shape shape;
  for (const Layout& input : operands.inputs) {
    shape = broadcast_shapes("reduce", shape, to_shape(input.sizes));
  }
  const ReduceProblem problem{
      options.kind,    to_sizes(shape),  wrap_axes("reduce", options.axes, std::ssize(shape)),
      options.compute, load_of(options), options.finish};
  check_sizes(problem.sizes);
  const auto prepare = operands.gpu != nullptr ? gpu::prepare_reduce : cpu::prepare_reduce;
  if (options.keepdim) return prepare(problem, operands);
  Operands with_axes = operands;
  for (Layout& output : with_axes.outputs) {
    for (const int64_t axis : problem.axes) {
      output.sizes.insert(axis, 1);
      output.strides.insert(axis, 0);
    }
  }
  return prepare(problem, with_axes);
}

std::string label(const Attrs& attrs) {
  const ReduceOptions options = reduce_options(attrs);
  return (options.load ? options.load->name() + "+" : "") + std::string(to_string(options.kind)) +
         (options.finish ? "+" + options.finish->name() : "");
}

Tensor reduce_user_axes(Reduction kind, const Tensor& x, const Ints& axes, bool keepdim,
                        DType dtype) {
  return reduce(kind, x, reduction_axes(to_string(kind), axes, x.rank()), keepdim, dtype);
}

// The max or min of no elements is a bound of the compute type, int64. This clamps it to the range
// of a smaller integer type, in which it would otherwise wrap round.
ProgramPtr saturation(DType dtype) {
  const auto [lowest, highest] = range_of(dtype);
  return make_program("clamp", 1, scalar::clamp(Expr::input(0), lowest, highest));
}

// Sums of small integers would soon wrap.
DType sum_type(DType dtype) { return is_floating(dtype) ? dtype : compute_type(dtype); }

Tensor extreme(Reduction kind, const Tensor& x, const Ints& axes, bool keepdim) {
  for (const int64_t axis : reduction_axes(to_string(kind), axes, x.rank())) {
    if (x.dim(axis) == 0) fail("{}: axis {} of {} is empty", to_string(kind), axis, x.shape());
  }
  return reduce_user_axes(kind, x, axes, keepdim, x.dtype());
}

Tensor position(Reduction kind, const Tensor& x, std::optional<int64_t> axis, bool keepdim) {
  if (axis) return reduce_user_axes(kind, x, {*axis}, keepdim, DType::int64);
  const Tensor flat = reduce(kind, reshape(x, {-1}), {0}, false, DType::int64);
  return keepdim ? reshape(flat, Shape(x.rank(), 1)) : flat;
}

}  // namespace

const Op kReduceOp{
    .name = "reduce",
    .max_inputs = Program::kMaxInstructions,
    .shape_rule = shape_rule,
    .kernel = make_kernel,
    .label = label,
    .has_gpu_kernel = true,
    .slice_rule = [](std::span<const TensorType>, const Attrs& attrs, const Shape& output,
                     const AxisSlice& slice) -> std::optional<SlicedCall> {
      if (attrs.integer("keepdim") == 0) return std::nullopt;
      const Ints axes = wrap_axes("reduce", attrs.integers("axes"), std::ssize(output));
      if (std::ranges::count(axes, slice.axis) > 0) return std::nullopt;
      return SlicedCall{.attrs = attrs};
    },
};
static const OpRegistration kRegistration{&kReduceOp};

std::string_view to_string(Reduction kind) { return kKindNames.at(static_cast<size_t>(kind)); }

Tensors reduce(TensorSpan inputs, const ReduceOptions& options) {
  Attrs attrs{{"kind", std::string(to_string(options.kind))},
              {"axes", to_shape(options.axes)},
              {"keepdim", int64_t{options.keepdim ? 1 : 0}},
              {"compute", options.compute},
              {"dtype", options.dtype}};
  if (options.load) attrs.set("load", options.load);
  if (options.finish) attrs.set("finish", options.finish);
  return call(kReduceOp, inputs, attrs);
}

ReduceOptions reduce_options(const Attrs& attrs) {
  return {.kind = parse_kind(attrs.get<std::string>("kind")),
          .axes = attrs.integers("axes"),
          .keepdim = attrs.integer("keepdim") != 0,
          .compute = attrs.get<DType>("compute"),
          .dtype = attrs.get<DType>("dtype"),
          .load = attrs.has("load") ? attrs.get<ProgramPtr>("load") : nullptr,
          .finish = attrs.has("finish") ? attrs.get<ProgramPtr>("finish") : nullptr};
}

Tensor reduce(Reduction kind, const Tensor& x, const Ints& axes, bool keepdim, DType dtype) {
  const DType compute = compute_type(is_floating(dtype) ? promote(dtype, x.dtype()) : x.dtype());
  const auto may_be_empty = [&] { return !is_static(x.shape()) || product(x.shape()) == 0; };
  const bool must_saturate = (kind == Reduction::max || kind == Reduction::min) &&
                             !is_floating(dtype) && dtype != compute &&
                             (dtype != x.dtype() || may_be_empty());
  return reduce({&x, 1}, {.kind = kind,
                          .axes = axes,
                          .keepdim = keepdim,
                          .compute = compute,
                          .dtype = dtype,
                          .finish = must_saturate ? saturation(dtype) : nullptr})[0];
}

Ints reduction_axes(std::string_view op, const Ints& axes, int64_t rank) {
  if (axes.empty()) return axis_range(0, rank);
  const Ints wrapped = wrap_axes(op, axes, std::max<int64_t>(rank, 1));
  return rank == 0 ? Ints{} : wrapped;
}

Tensor sum(const Tensor& x, const Ints& axes, bool keepdim) {
  return reduce_user_axes(Reduction::sum, x, axes, keepdim, sum_type(x.dtype()));
}

Tensor mean(const Tensor& x, const Ints& axes, bool keepdim) {
  return reduce_user_axes(Reduction::mean, x, axes, keepdim, floating_type(x.dtype()));
}

Tensor prod(const Tensor& x, const Ints& axes, bool keepdim) {
  return reduce_user_axes(Reduction::prod, x, axes, keepdim, sum_type(x.dtype()));
}

Tensor amax(const Tensor& x, const Ints& axes, bool keepdim) {
  return extreme(Reduction::max, x, axes, keepdim);
}

Tensor amin(const Tensor& x, const Ints& axes, bool keepdim) {
  return extreme(Reduction::min, x, axes, keepdim);
}

Tensor any(const Tensor& x, const Ints& axes, bool keepdim) {
  return reduce_user_axes(Reduction::sum, cast(x, DType::boolean), axes, keepdim, DType::boolean);
}

Tensor all(const Tensor& x, const Ints& axes, bool keepdim) {
  return reduce_user_axes(Reduction::min, cast(x, DType::boolean), axes, keepdim, DType::boolean);
}

Tensor argmax(const Tensor& x, std::optional<int64_t> axis, bool keepdim) {
  return position(Reduction::argmax, x, axis, keepdim);
}

Tensor argmin(const Tensor& x, std::optional<int64_t> axis, bool keepdim) {
  return position(Reduction::argmin, x, axis, keepdim);
}

}  // namespace upslope
