// The passes that change what crosses the boundary of a loop or an if. A body sees an outer value
// only as an input, about which other passes can assume nothing. These passes move what is known
// about such a value inside, so that a body is optimized as if it stood in the outer graph.
#include <algorithm>
#include <numeric>

#include "compiler/bodies.h"
#include "compiler/passes.h"
#include "compiler/rewriter.h"
#include "ops/control.h"
#include "ops/conv/conv.h"
#include "ops/gemm/matmul.h"
#include "ops/gemm/quantized.h"
#include "ops/movement/views.h"

namespace upslope {
namespace {

using Bodies = SmallVector<Graph*, 2>;

// Gives the node its own copies of its bodies, which may then be edited.
Bodies editable_bodies(Node& node) {
  Bodies bodies;
  for (std::shared_ptr<const Graph>* body : {&node.body, &node.else_body}) {
    if (!*body) continue;
    auto copy = std::make_shared<Graph>(**body);
    bodies.push_back(copy.get());
    *body = std::move(copy);
  }
  return bodies;
}

template <typename T>
T take(std::vector<T>& items, size_t index) {
  T item = std::move(items[index]);
  items.erase(items.begin() + static_cast<ptrdiff_t>(index));
  return item;
}

// For each output of a loop or an if, the position of the node's input that it always equals.
using PassedThrough = std::vector<std::optional<size_t>>;
PassedThrough find_passed_through(const Graph& graph, const Node& node);

// For each output of a body, the position of the node's input that the body returns unchanged.
PassedThrough find_returned_inputs(const Node& node, const Graph& body) {
  PassedThrough input_of(body.values.size());
  for (size_t i = 0; i < body.inputs.size(); ++i)
    input_of[body.inputs[i]] = i + body_input_offset(node);
  for (const Node& inner : body.nodes) {
    if (is_identity_view(body, inner)) input_of[inner.outputs[0]] = input_of[inner.inputs[0]];
    if (!is_control_flow(inner)) continue;
    const PassedThrough passed = find_passed_through(body, inner);
    for (size_t i = 0; i < passed.size(); ++i) {
      if (passed[i]) input_of[inner.outputs[i]] = input_of[inner.inputs[*passed[i]]];
    }
  }
  PassedThrough returned;
  for (const GraphOutput& output : body.outputs) returned.push_back(input_of[output.value]);
  return returned;
}

PassedThrough find_passed_through(const Graph& graph, const Node& node) {
  PassedThrough passed = find_returned_inputs(node, *node.body);
  const PassedThrough otherwise =
      node.else_body ? find_returned_inputs(node, *node.else_body) : PassedThrough();
  for (size_t i = 0; i < passed.size(); ++i) {
    // A loop's output i feeds its input i + 1. Output 0 is the condition, which must stay.
    const bool always_holds =
        node.op == &kIfOp ? passed[i] == otherwise[i]
                          : i > 0 && i + 1 < first_captured_input(node) && passed[i] == i + 1;
    if (!always_holds || !passed[i] ||
        graph.values[node.outputs[i]].type != graph.values[node.inputs[*passed[i]]].type) {
      passed[i] = std::nullopt;
    }
  }
  return passed;
}

bool dequantizes(const Node* node) {
  return node != nullptr && runs(*node, dequantizing_program());
}

// Whether the value is quantized weights that have been dequantized, and perhaps transposed.
bool is_dequantized_weight(const Graph& graph, const Uses& uses, ValueId value) {
  const Node* node = uses.producer(value);
  if (node != nullptr && node->op == &kPermuteOp) node = uses.producer(node->inputs[0]);
  return dequantizes(node) && std::ranges::all_of(node->inputs, [&](ValueId id) {
           return graph.values[id].constant.defined();
         });
}

// Whether that input of a loop or an if is the left operand of a GEMM inside it, at any depth.
bool feeds_gemm(const Node& node, size_t input) {
  for (const Graph* body : node.bodies()) {
    const ValueId value = body->inputs[input - body_input_offset(node)];
    for (const Node& inner : body->nodes) {
      if ((inner.op == &kMatmulOp || inner.op == &kConvOp) && inner.inputs[0] == value) return true;
      if (!is_control_flow(inner)) continue;
      for (size_t i = first_captured_input(inner); i < inner.inputs.size(); ++i) {
        if (inner.inputs[i] == value && feeds_gemm(inner, i)) return true;
      }
    }
  }
  return false;
}

// Has the bodies compute a captured input themselves, by a copy of its `producer`. They capture
// the producer's inputs instead, after all the others.
void sink_producer(const Graph& graph, Node& node, const Bodies& bodies, size_t input,
                   const Node& producer) {
  for (Graph* body : bodies) {
    Node copy = producer;
    copy.outputs = {take(body->inputs, input - body_input_offset(node))};
    for (ValueId& id : copy.inputs) {
      body->values.push_back({.type = graph.values[id].type});
      id = static_cast<ValueId>(body->values.size() - 1);
      body->inputs.push_back(id);
    }
    body->nodes.insert(body->nodes.begin(), std::move(copy));
  }
  take(node.inputs, input);
  node.inputs.insert(node.inputs.end(), producer.inputs.begin(), producer.inputs.end());
}

}  // namespace

void forward_unchanged_values(Graph& graph) {
  if (std::ranges::none_of(graph.nodes, is_control_flow)) return;
  std::vector<ValueId> replacement(graph.values.size());
  std::iota(replacement.begin(), replacement.end(), 0);
  for (Node& node : graph.nodes) {
    for (ValueId& id : node.inputs) id = replacement[id];
    if (!is_control_flow(node)) continue;
    const PassedThrough passed = find_passed_through(graph, node);
    const Bodies bodies = editable_bodies(node);
    // Backward, so that each removal leaves the positions that are still to come as they are.
    for (size_t output = passed.size(); output-- > 0;) {
      if (!passed[output]) continue;
      const size_t input = *passed[output];
      replacement[take(node.outputs, output)] = node.inputs[input];
      for (Graph* body : bodies) take(body->outputs, output);
      if (node.op != &kLoopOp) continue;
      node.inputs.push_back(take(node.inputs, input));
      bodies[0]->inputs.push_back(take(bodies[0]->inputs, input));
      node.attrs.set("carried", node.attrs.integer("carried") - 1);
    }
  }
  for (GraphOutput& output : graph.outputs) output.value = replacement[output.value];
  remove_unused(graph);
}

void sink_dequantizers(Graph& graph) {
  if (std::ranges::none_of(graph.nodes, is_control_flow)) return;
  const Uses uses(graph);
  for (Node& node : graph.nodes) {
    if (!is_control_flow(node)) continue;
    const Bodies bodies = editable_bodies(node);
    for (size_t input = first_captured_input(node); input < node.inputs.size();) {
      const ValueId value = node.inputs[input];
      // Weights cost nothing inside, where they are folded. An activation that no GEMM takes in
      // would be dequantized again on each iteration.
      if (is_dequantized_weight(graph, uses, value) ||
          (dequantizes(uses.producer(value)) && feeds_gemm(node, input))) {
        sink_producer(graph, node, bodies, input, *uses.producer(value));
      } else {
        ++input;
      }
    }
  }
  remove_unused(graph);
}

void sink_constants(Graph& graph) {
  for (Node& node : graph.nodes) {
    if (!is_control_flow(node)) continue;
    const Bodies bodies = editable_bodies(node);
    for (size_t input = node.inputs.size(); input-- > first_captured_input(node);) {
      const Tensor& constant = graph.values[node.inputs[input]].constant;
      if (!constant.defined()) continue;
      for (Graph* body : bodies)
        body->values[take(body->inputs, input - body_input_offset(node))].constant = constant;
      take(node.inputs, input);
    }
  }
}

}  // namespace upslope
