#include "core/dtype.h"
#include "frontends/onnx/lower/lowerings.h"
#include "frontends/onnx/lower/shared.h"
#include "ops/control.h"
#include "ops/creation.h"
#include "ops/movement/indexing.h"
#include "ops/movement/movement.h"
#include "ops/reduce/reduce.h"
#include "ops/reduce/sequences.h"
#include "ops/reduce/softmax.h"
#include "upslope/ops.h"

namespace upslope::onnx {
namespace {

using Unary = Tensor (*)(const Tensor&);

// A reduction, with optional functions of each element before it and of each result after it.
struct Reducer {
  Reduction kind;
  Unary before = nullptr;
  Unary after = nullptr;
  int64_t axes_are_input_from = 18;
};

Tensor reduce_over(const Tensor& x, const Ints& axes, bool keepdim, const Reducer& reducer) {
  const bool needs_floats = reducer.after != nullptr || reducer.kind == Reduction::logsumexp;
  DType working = reducer.before != nullptr || needs_floats ? compute_type(x.dtype()) : x.dtype();
  if (needs_floats && !is_floating(working)) working = DType::float64;

  Tensor result = reducer.before != nullptr ? reducer.before(cast(x, working)) : x;
  result = reduce(reducer.kind, result, axes, keepdim,
                  reducer.after == nullptr && is_floating(x.dtype()) ? x.dtype() : working);
  return cast(reducer.after != nullptr ? reducer.after(result) : result, x.dtype());
}

// For axes that depend on data. Each axis is split into a kept one and a reduced one, and the data
// decides which of the two gets the size and which gets 1.
Tensor reduce_by_data(const Tensor& x, const Tensor& axes, bool keepdim, const Reducer& reducer) {
  const Tensor is_reduced = axes_mask(axes, x.rank());
  const Tensor sizes = sizes_tensor(x.shape());
  const Shape pairs =
      read_sizes(stack({where(is_reduced, 1, sizes), where(is_reduced, sizes, 1)}, 1));
  Ints seconds;
  for (int64_t axis = 0; axis < x.rank(); ++axis) seconds.push_back(2 * axis + 1);
  Tensor result = reduce_over(reshape(x, pairs), seconds, false, reducer);
  return keepdim ? result : reshape(result, shape_without(x.shape(), axes));
}

Tensor lower_reduction(const Node& node, const Reducer& reducer) {
  const Tensor x = node.input(0);
  const bool keepdim = node.flag("keepdims", true);
  const bool may_reduce_nothing = node.flag("noop_with_empty_axes");
  if (!node.is_known(1) && node.input(1).numel() > 0)
    return reduce_by_data(x, node.input(1), keepdim, reducer);
  const Ints listed =
      to_sizes(node.sizes_from(1, "axes", reducer.axes_are_input_from).value_or(Shape{}));
  return reduce_over(
      x, listed.empty() && may_reduce_nothing ? Ints{} : reduction_axes("reduce", listed, x.rank()),
      keepdim, reducer);
}

Lowering scan_lowering(ScanKind kind) {
  return one_output([kind](const Node& node) {
    Tensor x = node.input(0);
    const Shape shape = x.shape();
    int64_t axis = 1;
    if (node.is_known(1)) {
      axis = node.has_input(1) ? product(node.sizes_input(1)).number() : node.integer("axis", 0);
    } else {
      x = around_axis(x, node.input(1));
    }
    const auto directed = [&](const Tensor& t) { return node.flag("reverse") ? flip(t, axis) : t; };
    x = directed(x);
    if (node.flag("exclusive"))
      x = narrow(pad_axis(x, axis, 1, 0, kind == ScanKind::prod ? 1 : 0), axis, 0, x.dim(axis));
    return reshape(directed(scan(kind, x, axis)), shape);
  });
}

Tensor lower_hardmax(const Node& node) {
  const Tensor x = node.input(0);
  const bool is_old = node.opset() < 13;
  const int64_t axis = node.axis(is_old ? 1 : -1, x.rank());
  const Tensor rows = is_old ? flatten(x, axis) : x;
  const Tensor none = repeated(0, rows.shape(), x.dtype());
  return reshape(scatter(none, axis, argmax(rows, axis, true), 1), x.shape());
}

// The product of a shape is itself a size.
Outputs lower_product(const Node& node) {
  const Tensor result = lower_reduction(node, {Reduction::prod});
  const Operand& x = node.operand(0);
  if (!x.holds_sizes || product(result.shape()) != 1) return {{result}};
  return {sizes_operand({product(x.sizes())}, result.sizes(), x.declared)};
}

Lowering arg_lowering(Reduction kind) {
  return one_output([kind](const Node& node) {
    const Tensor x = node.input(0);
    const int64_t axis = wrap_axis(to_string(kind), node.integer("axis", 0), x.rank());
    const auto first_in = [&](const Tensor& values) {
      return reduce(kind, values, {axis}, node.flag("keepdims", true), DType::int64);
    };
    if (!node.flag("select_last_index")) return first_in(x);
    return size_tensor(x.dim(axis) - 1) - first_in(flip(x, axis));
  });
}

// Before opset 13 these work on all the axes from `axis` on.
Lowering softmax_lowering(const Op& op) {
  return one_output([&op](const Node& node) {
    const Tensor x = node.input(0);
    const bool is_old = node.opset() < 13;
    const int64_t axis = wrap_axis(op.name, node.integer("axis", is_old ? 1 : -1), x.rank());
    return call_one(op, {x}, {{"axes", to_shape(axis_range(axis, is_old ? x.rank() : axis + 1))}});
  });
}

}  // namespace

void add_reduction_lowerings(Lowerings& table) {
  const std::pair<const char*, Reducer> reducers[] = {
      {"ReduceL1", {Reduction::sum, abs}},
      {"ReduceL2", {Reduction::sum, square, sqrt}},
      {"ReduceLogSum", {Reduction::sum, nullptr, log}},
      {"ReduceLogSumExp", {Reduction::logsumexp}},
      {"ReduceMax", {Reduction::max}},
      {"ReduceMean", {Reduction::mean}},
      {"ReduceMin", {Reduction::min}},
      {"ReduceSum", {.kind = Reduction::sum, .axes_are_input_from = 13}},
      {"ReduceSumSquare", {Reduction::sum, square}}};
  for (const auto& entry : reducers) {
    table[entry.first] = one_output(
        [reducer = entry.second](const Node& node) { return lower_reduction(node, reducer); });
  }
  table["ReduceProd"] = lower_product;
  table["CumProd"] = scan_lowering(ScanKind::prod);
  table["CumSum"] = scan_lowering(ScanKind::sum);
  table["LogCumSumExp"] = scan_lowering(ScanKind::logsumexp);
  table["Hardmax"] = one_output(lower_hardmax);
  table["ArgMax"] = arg_lowering(Reduction::argmax);
  table["ArgMin"] = arg_lowering(Reduction::argmin);
  table["Softmax"] = softmax_lowering(kSoftmaxOp);
  table["LogSoftmax"] = softmax_lowering(kLogSoftmaxOp);
}

}  // namespace upslope::onnx
