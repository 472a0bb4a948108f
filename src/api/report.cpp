#include "api/report.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "api/model.h"
#include "compiler/bodies.h"
#include "core/error.h"
#include "core/specialization.h"
#include "ops/elementwise/elementwise.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// The model's inputs, with the sizes from `shapes`. A named size that gets a value in one input has
// it in all of them.
std::vector<TensorInfo> with_shapes(const Model& model, const Shapes& shapes) {
  std::vector<TensorInfo> inputs = model.inputs();
  DimBindings bindings;
  for (const auto& [name, sizes] : shapes) {
    TensorInfo& input = inputs[input_index(model.executable().graph(), name)];
    for (size_t axis = 0; axis < std::min(sizes.size(), input.shape.size()); ++axis) {
      if (sizes[axis] >= 0) bindings.bind(parts_of(input.shape[axis]).name, sizes[axis]);
    }
    Shape shape = to_shape(sizes);
    for (size_t axis = 0; axis < std::min(sizes.size(), input.shape.size()); ++axis) {
      if (sizes[axis] == -1) shape[axis] = input.shape[axis];
    }
    input.shape = shape;
  }
  for (TensorInfo& input : inputs) input.shape = bindings.apply(input.shape);
  return inputs;
}

Tensor random_input(const TensorInfo& input, std::mt19937& generator) {
  const Ints sizes = to_sizes(input.shape);
  // A mask of zeros would leave a decoder no token.
  if (!is_floating(input.dtype))
    return full(input.shape, input.name.ends_with("mask") ? 1 : 0, input.dtype);
  const Tensor values = empty(sizes);
  std::normal_distribution<float> normal;
  std::generate_n(address_of(values).host<float>(), values.numel(),
                  [&] { return normal(generator); });
  return cast(values, input.dtype);
}

}  // namespace

bool converts_weights(const Graph& graph, const Node& node) {
  return node.op == &kElementwiseOp && node.inputs.size() == 1 &&
         graph.values[node.inputs[0]].constant.defined();
}

size_t weight_bytes_in(const Graph& model) {
  std::map<const void*, size_t> by_address;  // since graphs may share a weight
  visit_graphs(model, [&](const Graph& graph, const std::string&) {
    for (const Value& value : graph.values) {
      if (value.constant.defined())
        by_address[address_of(value.constant).host()] = layout_of(value.constant).bytes();
    }
  });
  size_t total = 0;
  for (const auto& [address, bytes] : by_address) total += bytes;
  return total;
}

Summary summarize(const Model& model, const Shapes& shapes) {
  Summary summary{.weight_bytes = weight_bytes_in(model.executable().graph())};
  visit_graphs(model.executable().graph(), [&](const Graph& graph, const std::string&) {
    for (const Node& node : graph.nodes) {
      if (!converts_weights(graph, node)) ++summary.operators[node.label()];
    }
  });

  TensorTypes types;
  for (const TensorInfo& input : with_shapes(model, shapes)) {
    if (!is_static(input.shape)) return summary;
    types.push_back({input.dtype, input.shape});
  }
  try {
    if (const auto plan = model.executable().plan_for(types))
      summary.workspace_bytes = plan->workspace_bytes;
  } catch (const WrongChoice& wrong) {
    // Other variants may serve these sizes, but an outline has nothing to describe.
    if (wrong.choice == kOutlineChoice) throw;
  }
  return summary;
}

std::map<std::string, Tensor> sample_inputs(const Model& model, const Shapes& shapes,
                                            std::map<std::string, Tensor> given) {
  Shapes known = shapes;
  for (const auto& [name, tensor] : given) known[name] = tensor.sizes();
  std::mt19937 generator(0);
  for (TensorInfo& input : with_shapes(model, known)) {
    if (given.contains(input.name)) continue;
    if (!input.shape.empty() && !input.shape[0].is_number()) input.shape[0] = 1;
    if (!is_static(input.shape)) {
      fail("input '{0}' is {1}; give its sizes with --shape {0}:SIZE,...", input.name, input.shape);
    }
    given[input.name] = random_input(input, generator);
  }
  return given;
}

}  // namespace upslope
