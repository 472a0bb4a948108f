// Moves a slice up the graph, so that the nodes before it compute only what it keeps. A classifier
// that reads one token of a transformer's last layer then runs that layer for one token.
//
// A backward walk finds the values of which all readers need the same slice, and asks each such
// value's operator (Op::slice_rule) what it then needs of its inputs. The rewrite cuts the inputs
// where that walk stopped, and drops the original slice.
#include <algorithm>

#include "compiler/passes.h"
#include "compiler/rewriter.h"
#include "core/error.h"
#include "ops/movement/views.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// For each of some values, the slice of it that is needed, or nothing for the whole.
using Slices = std::vector<std::optional<AxisSlice>>;

// How a node computes one slice of its output.
struct SlicedNode {
  Slices inputs;
  Attrs attrs;
};

// What a slice node takes, if that is at most half of one axis, at a fixed distance from one end.
// Any other start or length may depend on sizes that are not known further up the graph.
std::optional<AxisSlice> slice_taken_by(const Graph& graph, const Node& node) {
  const Shape& whole = graph.values[node.inputs[0]].type.shape;
  std::optional<AxisSlice> slice;
  for (int64_t axis = 0; axis < std::ssize(whole); ++axis) {
    const Dim start = node.attrs.get<Shape>("starts")[axis];
    const Dim length = node.attrs.get<Shape>("shape")[axis];
    if (node.attrs.get<Shape>("steps")[axis] != 1) return std::nullopt;
    if (start == 0 && length == whole[axis]) continue;
    if (slice || !length.is_number() || length == 0 || surely_less(whole[axis] - length, length) ||
        !(start.is_number() || (whole[axis] - start).is_number()))
      return std::nullopt;
    slice = AxisSlice{.axis = axis, .start = start, .length = length};
  }
  return slice;
}

AxisSlice on_axis(AxisSlice slice, int64_t axis) {
  slice.axis = axis;
  return slice;
}

// A slice passes through a reshape that neither splits nor merges its axis.
std::optional<SlicedNode> slice_reshape(const Node& node, const Shape& from, const Shape& to,
                                        const AxisSlice& slice) {
  const Dim outer = product({to.begin(), to.begin() + slice.axis});
  for (int64_t axis = 0; axis < std::ssize(from); ++axis) {
    if (from[axis] != to[slice.axis] || product({from.begin(), from.begin() + axis}) != outer)
      continue;
    SlicedNode sliced{.inputs = {on_axis(slice, axis)}, .attrs = node.attrs};
    Shape shape = node.attrs.get<Shape>("shape");
    shape[slice.axis] = slice.length;
    sliced.attrs.set("shape", shape);
    return sliced;
  }
  return std::nullopt;
}

// Nothing if that slice of the node's output cannot be computed alone.
std::optional<SlicedNode> slice_node(const Graph& graph, const Node& node, const AxisSlice& slice) {
  const Shape& output = graph.values[node.outputs[0]].type.shape;
  TensorTypes inputs;
  for (const ValueId id : node.inputs) inputs.push_back(graph.values[id].type);
  if (node.op == &kReshapeOp) return slice_reshape(node, inputs[0].shape, output, slice);
  if (node.op == &kPermuteOp) {
    return SlicedNode{.inputs = {on_axis(slice, node.attrs.integers("order")[slice.axis])},
                      .attrs = node.attrs};
  }

  if (node.op->slice_rule == nullptr) return std::nullopt;
  const std::optional<SlicedCall> call = node.op->slice_rule(inputs, node.attrs, output, slice);
  if (!call) return std::nullopt;
  SlicedNode sliced{.inputs = Slices(inputs.size()), .attrs = call->attrs};
  for (int64_t i = 0; i < std::ssize(inputs); ++i) {
    const int64_t axis = slice.axis - (std::ssize(output) - inputs[i].rank());
    if (axis < 0 || std::ranges::count(call->whole_inputs, i) > 0) continue;
    if (inputs[i].shape[axis] == output[slice.axis]) {
      sliced.inputs[i] = on_axis(slice, axis);
    } else if (inputs[i].shape[axis] != 1) {
      return std::nullopt;  // a named size, which may or may not broadcast
    }
  }
  return sliced;
}

Tensor take_slice(const Tensor& x, const AxisSlice& slice) {
  Shape starts(x.rank(), 0);
  Shape shape = x.shape();
  starts[slice.axis] = slice.start;
  shape[slice.axis] = slice.length;
  return crop(x, starts, shape);
}

}  // namespace

Graph hoist_slices(const Graph& graph) {
  // Going backward, a value's readers have all said what they need before its node is reached.
  std::vector<bool> is_read(graph.values.size());
  Slices needed(graph.values.size());
  std::map<const Node*, SlicedNode> sliced_nodes;
  for (const GraphOutput& output : graph.outputs) is_read[output.value] = true;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    Slices reads(node->inputs.size());
    if (node->op == &kSliceOp) {
      reads[0] = slice_taken_by(graph, *node);
    } else if (node->outputs.size() == 1 && needed[node->outputs[0]]) {
      if (const auto sliced = slice_node(graph, *node, *needed[node->outputs[0]])) {
        reads = sliced->inputs;
        sliced_nodes.emplace(&*node, *sliced);
      }
    }
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      const ValueId id = node->inputs[i];
      needed[id] = !is_read[id] || needed[id] == reads[i] ? reads[i] : std::nullopt;
      is_read[id] = true;
    }
  }
  if (sliced_nodes.empty()) return graph;

  const Uses uses(graph);
  const auto is_sliced = [&](ValueId id) { return sliced_nodes.contains(uses.producer(id)); };
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    Tensors inputs = values.of(node.inputs);
    if (node.op == &kSliceOp && is_sliced(node.inputs[0])) return inputs;
    const auto found = sliced_nodes.find(&node);
    if (found == sliced_nodes.end()) return std::nullopt;
    const SlicedNode& sliced = found->second;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (sliced.inputs[i] && !is_sliced(node.inputs[i]))
        inputs[i] = take_slice(inputs[i], *sliced.inputs[i]);
    }
    Tensors results = call(*node.op, inputs, sliced.attrs);
    // A new name, so that `upslope compare` does not pair it with another build's whole value.
    const AxisSlice& slice = *needed[node.outputs[0]];
    values.builder().set_value_name(
        results[0], fmt::format("{}[{}:{}]", graph.values[node.outputs[0]].name, slice.start,
                                slice.start + slice.length));
    return results;
  });
}

}  // namespace upslope
