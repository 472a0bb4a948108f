#include <algorithm>
#include <unordered_set>

#include "compiler/traced/lifetimes.h"
#include "compiler/traced/passes.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/views.h"
#include "ops/reduce/reduce.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// `part` broadcasts to `from`, which is a reshape of `to`. Returns the shape in which it broadcasts
// to `to` alike, if there is one.
std::optional<Shape> translate(const Shape& part, const Shape& from, const Shape& to) {
  if (product(from) == 0) return std::nullopt;
  // Neighbouring axes that the part has, or lacks, make a run.
  std::vector<std::pair<bool, Dim>> runs;
  const int64_t missing = std::ssize(from) - std::ssize(part);
  for (int64_t axis = 0; axis < std::ssize(from); ++axis) {
    if (from[axis] == 1) continue;
    const bool is_kept = axis >= missing && part[axis - missing] != 1;
    if (is_kept && part[axis - missing] != from[axis]) return std::nullopt;
    if (runs.empty() || runs.back().first != is_kept) runs.emplace_back(is_kept, 1);
    runs.back().second = runs.back().second * from[axis];
  }
  Shape shape;
  for (const auto& [is_kept, size] : runs) {
    for (Dim taken = 1; taken != size;) {
      if (shape.size() == to.size()) return std::nullopt;
      taken = taken * to[shape.size()];
      shape.push_back(is_kept ? to[shape.size()] : 1);
    }
  }
  shape.resize(to.size(), 1);
  return shape;
}

// Whether the reshape only splits axes, and so never copies.
bool only_splits(const Shape& from, const Shape& to) {
  const Dim* next = to.begin();
  for (const Dim size : from) {
    for (Dim taken = 1; taken != size; taken = taken * *next++) {
      if (next == to.end()) return false;
    }
  }
  return true;
}

class ViewSinker {
 public:
  explicit ViewSinker(const Graph& graph) : graph_(graph) {}

  std::optional<Tensors> replace(const Node& node, const NewValues& values) {
    if (is_opaque(node)) return std::nullopt;
    const Shape& shape = graph_.values[node.outputs[0]].type.shape;
    const Tensor& x = values[node.inputs[0]];
    const auto is_step = [](Dim step) { return step == 1; };
    if (is_identity_view(graph_, node) ||
        (node.op == &kSliceOp && x.shape() == shape &&
         std::ranges::all_of(node.attrs.get<Shape>("steps"), is_step))) {
      return Tensors{x};
    }
    if (node.op == &kExpandOp) return Tensors{expanded(x, shape)};
    if (is_view(node) && is_repeated_number(x))
      return Tensors{expanded(reshaped(source_in(expands_, x), {}), shape)};
    if (node.op == &kReshapeOp) return Tensors{reshaped(x, shape)};
    if (node.op == &kReduceOp) return sink_reduction(node, values.of(node.inputs), shape);
    if (is_view(node)) return std::nullopt;
    return Tensors{expanded(sink_elementwise(node, values.of(node.inputs)), shape)};
  }

 private:
  using Sources = std::unordered_map<ValueId, Tensor>;  // of the new graph's views

  static const Tensor& source_in(const Sources& sources, const Tensor& x) {
    const auto found = is_traced(x) ? sources.find(x.impl().value) : sources.end();
    return found != sources.end() ? found->second : x;
  }

  // A view of a constant is recorded too, or it would become a constant of its own.
  static Tensor view(const Op& op, Sources& sources, const Tensor& x, const Shape& shape) {
    Tensor source = source_in(sources, x);
    if (x.shape() == shape) return x;
    if (source.shape() == shape) return source;
    Tensor result = GraphBuilder::current().record(op, {&source, 1}, {{"shape", shape}})[0];
    sources.emplace(result.impl().value, source);
    return result;
  }
  Tensor reshaped(const Tensor& x, const Shape& shape) {
    return view(kReshapeOp, reshapes_, x, shape);
  }
  Tensor expanded(const Tensor& x, const Shape& shape) {
    return view(kExpandOp, expands_, x, shape);
  }

  bool is_repeated_number(const Tensor& x) const {
    const Tensor& source = source_in(expands_, x);
    return &source != &x && product(source.shape()) == 1;
  }

  // The shape that x had when a node that fuses made it, if it has been reshaped since.
  std::optional<Shape> fusible_shape(const Tensor& x) const {
    const Tensor& source = source_in(reshapes_, x);
    if (&source == &x || !is_traced(source) || !fusible_.contains(source.impl().value))
      return std::nullopt;
    return source.shape();
  }

  Tensors add_fusible(const Op& op, const Tensors& inputs, const Attrs& attrs) {
    Tensors results = GraphBuilder::current().record(op, inputs, attrs);
    for (const Tensor& result : results) fusible_.insert(result.impl().value);
    return results;
  }

  // The operands of a node of shape `from`, for one of shape `to`. Nothing if that takes a copy.
  std::optional<Tensors> translated(const Tensors& operands, const Shape& from, const Shape& to) {
    Tensors results;
    for (const Tensor& operand : operands) {
      if (operand.rank() == 0 && !fusible_shape(operand)) {
        results.push_back(operand);
        continue;
      }
      const std::optional<Shape> shape = translate(operand.shape(), from, to);
      if (!shape ||
          (*shape == to && source_in(reshapes_, operand).shape() != to && !only_splits(from, to))) {
        return std::nullopt;
      }
      results.push_back(reshaped(operand, *shape));
    }
    return results;
  }

  Tensor sink_elementwise(const Node& node, Tensors operands) {
    Shape shape;
    for (Tensor& operand : operands) {
      operand = Tensor(source_in(expands_, operand));
      shape = broadcast_shapes("elementwise", shape, operand.shape());
    }
    for (const Tensor& operand : operands) {
      const std::optional<Shape> earlier = fusible_shape(operand);
      if (!earlier || operand.shape() != shape) continue;
      if (const std::optional<Tensors> moved = translated(operands, shape, *earlier))
        return reshaped(add_fusible(kElementwiseOp, *moved, node.attrs)[0], shape);
    }
    return add_fusible(kElementwiseOp, operands, node.attrs)[0];
  }

  Tensors sink_reduction(const Node& node, const Tensors& inputs, const Shape& shape) {
    const ReduceOptions options = reduce_options(node.attrs);
    const bool is_bare = options.keepdim && !options.load && !finds_position(options.kind);
    const std::optional<Shape> earlier = is_bare ? fusible_shape(inputs[0]) : std::nullopt;
    const auto kept = earlier ? translate(shape, inputs[0].shape(), *earlier) : std::nullopt;
    if (!kept) return add_fusible(kReduceOp, inputs, node.attrs);
    Shape axes;
    for (int64_t axis = 0; axis < std::ssize(*kept); ++axis) {
      if ((*kept)[axis] != (*earlier)[axis]) axes.push_back(axis);
    }
    Attrs attrs = node.attrs;
    attrs.set("axes", axes);
    Tensors results = add_fusible(kReduceOp, {source_in(reshapes_, inputs[0])}, attrs);
    for (Tensor& result : results) result = reshaped(result, shape);
    return results;
  }

  const Graph& graph_;
  Sources reshapes_;
  Sources expands_;
  std::unordered_set<ValueId> fusible_;
};

}  // namespace

Graph sink_views(const Graph& graph) {
  ViewSinker sinker(graph);
  return rewrite(graph, [&](const Node& node, const NewValues& values) {
    return sinker.replace(node, values);
  });
}

}  // namespace upslope
