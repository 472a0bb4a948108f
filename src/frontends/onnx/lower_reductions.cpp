#include "core/dtype.h"
#include "frontends/onnx/lowerings.h"
#include "ops/reduce.h"
#include "ops/softmax.h"
#include "upslope/ops.h"

namespace upslope::onnx {
namespace {

using Unary = Tensor (*)(const Tensor&);

struct Reducer {
  Reduction kind;
  Unary before = nullptr;
  Unary after = nullptr;
  int64_t axes_are_input_from = 18;
};

Tensor lower_reduction(const Node& node, const Reducer& reducer) {
  const Tensor x = node.input(0);
  const Ints listed =
      to_sizes(node.sizes_from(1, "axes", reducer.axes_are_input_from).value_or(Shape{}));
  const bool may_reduce_nothing = node.flag("noop_with_empty_axes");
  const Ints axes =
      listed.empty() && may_reduce_nothing ? Ints{} : reduction_axes("reduce", listed, x.rank());
  const bool is_real = reducer.after != nullptr || reducer.kind == Reduction::logsumexp;
  DType working = reducer.before != nullptr || is_real ? compute_type(x.dtype()) : x.dtype();
  if (is_real && !is_floating(working)) working = DType::float64;

  Tensor result = reducer.before != nullptr ? reducer.before(cast(x, working)) : x;
  result = reduce(reducer.kind, result, axes, node.flag("keepdims", true),
                  reducer.after == nullptr && is_floating(x.dtype()) ? x.dtype() : working);
  return cast(reducer.after != nullptr ? reducer.after(result) : result, x.dtype());
}

// The product of a shape is itself a size.
Outputs lower_product(const Node& node) {
  const Tensor result = lower_reduction(node, {Reduction::prod});
  const Operand& x = node.operand(0);
  if (!x.holds_sizes || result.numel() != 1) return {{result}};
  return {sizes_operand({product(x.sizes())}, result.sizes(), x.declared)};
}

Lowering position(Reduction kind) {
  return one_output([kind](const Node& node) {
    const Tensor x = node.input(0);
    const int64_t axis = wrap_axis(to_string(kind), node.integer("axis", 0), x.rank());
    const auto first_in = [&](const Tensor& values) {
      return reduce(kind, values, {axis}, node.flag("keepdims", true), DType::int64);
    };
    if (!node.flag("select_last_index")) return first_in(x);
    return sizes_operand({x.dim(axis) - 1}, {}).data() - first_in(slice(x, axis, {}, {}, -1));
  });
}

// Before opset 13 these work on all the axes from `axis` on.
Lowering normalizing(const Op& op) {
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
  table["ArgMax"] = position(Reduction::argmax);
  table["ArgMin"] = position(Reduction::argmin);
  table["Softmax"] = normalizing(kSoftmaxOp);
  table["LogSoftmax"] = normalizing(kLogSoftmaxOp);
}

}  // namespace upslope::onnx
