#include <algorithm>

#include "compiler/passes.h"
#include "compiler/rewriter.h"
#include "core/error.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gemm/attention.h"
#include "ops/gemm/matmul.h"
#include "ops/movement/views.h"
#include "ops/reduce/normalization.h"
#include "ops/reduce/reduce.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

struct Part {
  int64_t axis;
  Dim start;
  Dim length;

  bool operator==(const Part&) const = default;
};
// For each input of a node, the part that it needs, or nothing for the whole.
using Parts = std::vector<std::optional<Part>>;

// A short run at a fixed distance from one end. Other sizes may not be known further up the graph.
std::optional<Part> part_taken_by(const Graph& graph, const Node& slice) {
  const Shape& whole = graph.values[slice.inputs[0]].type.shape;
  std::optional<Part> part;
  for (int64_t axis = 0; axis < std::ssize(whole); ++axis) {
    const Dim start = slice.attrs.get<Shape>("starts")[axis];
    const Dim length = slice.attrs.get<Shape>("shape")[axis];
    if (slice.attrs.get<Shape>("steps")[axis] != 1) return std::nullopt;
    if (start == 0 && length == whole[axis]) continue;
    if (part || !length.is_number() || length == 0 || surely_less(whole[axis] - length, length) ||
        !(start.is_number() || (whole[axis] - start).is_number()))
      return std::nullopt;
    part = Part{axis, start, length};
  }
  return part;
}

std::optional<Parts> before_reshape(const Shape& from, const Shape& to, const Part& part) {
  const Dim outer = product({to.begin(), to.begin() + part.axis});
  for (int64_t axis = 0; axis < std::ssize(from); ++axis) {
    if (from[axis] == to[part.axis] && product({from.begin(), from.begin() + axis}) == outer)
      return Parts{Part{axis, part.start, part.length}};
  }
  return std::nullopt;
}

// Nothing if that part of the node's result cannot be computed alone.
std::optional<Parts> parts_behind(const Graph& graph, const Node& node, const Part& part) {
  const Shape& shape = graph.values[node.outputs[0]].type.shape;
  const int64_t rank = std::ssize(shape);
  const auto shape_of = [&](size_t i) -> const Shape& {
    return graph.values[node.inputs[i]].type.shape;
  };
  if (node.op == &kReshapeOp) return before_reshape(shape_of(0), shape, part);
  if (node.op == &kPermuteOp)
    return Parts{Part{node.attrs.integers("order")[part.axis], part.start, part.length}};

  const bool is_product = node.op == &kFusedMatmulOp && part.axis < rank - 1;
  const bool is_attention = node.op == &kAttentionOp && part.axis == rank - 2 &&
                            shape_of(0).size() >= 2 && shape_of(2).size() >= 2 &&
                            *(shape_of(0).end() - 2) == shape[part.axis];
  const bool is_norm =
      node.op == &kLayerNormOp && part.axis < rank - 1 && std::ssize(shape_of(0)) == rank &&
      reduction_axes("layer_norm", node.attrs.integers("axes"), rank) == Ints{rank - 1};
  if (!is_product && !is_attention && !is_norm && node.op != &kElementwiseOp) return std::nullopt;
  Parts parts(node.inputs.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    // Weights and a bias, or keys and values, serve every row.
    if ((is_product || is_attention) && (i == 1 || i == 2)) continue;
    const int64_t axis = part.axis - (rank - std::ssize(shape_of(i)));
    if (axis >= 0 && shape_of(i)[axis] == shape[part.axis]) {
      parts[i] = Part{axis, part.start, part.length};
    } else if (axis >= 0 && shape_of(i)[axis] != 1) {
      return std::nullopt;  // it may or may not broadcast
    }
  }
  return parts;
}

Tensors compute_part(const Node& node, const Tensors& inputs, const Part& part) {
  Attrs attrs = node.attrs;
  if (node.op == &kReshapeOp) {
    Shape shape = attrs.get<Shape>("shape");
    shape[part.axis] = part.length;
    attrs.set("shape", shape);
  } else if (attrs.has("causal_offset")) {
    attrs.set("causal_offset", Shape{product(attrs.get<Shape>("causal_offset")) + part.start});
  }
  return call(*node.op, inputs, attrs);
}

}  // namespace

Graph hoist_slices(const Graph& graph) {
  // Going backward, a value's readers have all said what they need before its node is reached.
  std::vector<bool> is_read(graph.values.size());
  Parts computed(graph.values.size());
  std::map<const Node*, Parts> needs;
  for (const GraphOutput& output : graph.outputs) is_read[output.value] = true;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    std::optional<Parts> parts;
    if (node->outputs.size() == 1 && computed[node->outputs[0]])
      parts = parts_behind(graph, *node, *computed[node->outputs[0]]);
    if (parts) {
      needs[&*node] = *parts;
    } else {
      parts =
          node->op == &kSliceOp ? Parts{part_taken_by(graph, *node)} : Parts(node->inputs.size());
    }
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      const ValueId id = node->inputs[i];
      computed[id] = !is_read[id] || computed[id] == (*parts)[i] ? (*parts)[i] : std::nullopt;
      is_read[id] = true;
    }
  }
  if (needs.empty()) return graph;

  const Uses uses(graph);
  const auto is_cut = [&](ValueId id) { return needs.contains(uses.producer(id)); };
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    Tensors inputs = values.of(node.inputs);
    if (node.op == &kSliceOp && is_cut(node.inputs[0])) return inputs;
    const auto found = needs.find(&node);
    if (found == needs.end()) return std::nullopt;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const std::optional<Part>& part = found->second[i];
      if (!part || is_cut(node.inputs[i])) continue;
      Shape starts(inputs[i].rank(), 0);
      Shape shape = inputs[i].shape();
      std::tie(starts[part->axis], shape[part->axis]) = std::pair(part->start, part->length);
      inputs[i] = crop(inputs[i], starts, shape);
    }
    const Part& part = *computed[node.outputs[0]];
    Tensors results = compute_part(node, inputs, part);
    // A comparison must not pair it with the whole value in another build.
    values.builder().set_value_name(
        results[0], fmt::format("{}[{}:{}]", graph.values[node.outputs[0]].name, part.start,
                                part.start + part.length));
    return results;
  });
}

}  // namespace upslope
