#include "serving/feed.h"

#include <algorithm>

#include "core/error.h"

namespace upslope {
namespace {

// TensorFlow calls the tensor of the input "x" "x:0".
constexpr std::string_view kTensorSuffix = ":0";

}  // namespace

size_t input_index(const Graph& graph, const std::string& name) {
  const auto found = std::ranges::find(
      graph.inputs, name, [&](ValueId id) -> const std::string& { return graph.values[id].name; });
  if (found != graph.inputs.end()) return found - graph.inputs.begin();
  if (name.ends_with(kTensorSuffix))
    return input_index(graph, name.substr(0, name.size() - kTensorSuffix.size()));
  std::vector<std::string> names;
  names.reserve(graph.inputs.size());
  for (const ValueId id : graph.inputs) names.push_back("'" + graph.values[id].name + "'");
  fail("the model has no input '{}'; its inputs are: {}", name, join(names));
}

size_t output_index(const Graph& graph, const std::string& name) {
  const auto found = std::ranges::find(graph.outputs, name, &GraphOutput::name);
  if (found != graph.outputs.end()) return found - graph.outputs.begin();
  std::vector<std::string> names;
  names.reserve(graph.outputs.size());
  for (const GraphOutput& output : graph.outputs) names.push_back("'" + output.name + "'");
  fail("the model has no output '{}'; its outputs are: {}", name, join(names));
}

Tensors in_graph_order(const Graph& graph, const Feed& feed) {
  Tensors ordered(graph.inputs.size());
  size_t exact_names = 0;
  for (size_t index = 0; index < ordered.size(); ++index) {
    const auto given = feed.find(graph.values[graph.inputs[index]].name);
    if (given == feed.end()) continue;
    ordered[index] = given->second;
    ++exact_names;
  }
  // Searching for each name takes quadratic time, so it is done only if some name is not exact.
  if (exact_names != feed.size() || exact_names != ordered.size()) {
    ordered = Tensors(graph.inputs.size());
    for (const auto& [name, tensor] : feed) ordered[input_index(graph, name)] = tensor;
  }
  for (size_t index = 0; index < ordered.size(); ++index) {
    const Value& input = graph.values[graph.inputs[index]];
    if (!ordered[index].defined()) {
      fail("input '{}' ({} {}) is missing", input.name, input.type.dtype, input.type.shape);
    }
  }
  return ordered;
}

bool takes(const Graph& graph, const Feed& feed) {
  if (feed.size() != graph.inputs.size()) return false;
  DimBindings sizes;
  for (const ValueId id : graph.inputs) {
    const auto& [name, type, constant] = graph.values[id];
    auto given = feed.find(name);
    if (given == feed.end()) given = feed.find(name + std::string(kTensorSuffix));
    if (given == feed.end()) return false;
    const Tensor& tensor = given->second;
    if (tensor.dtype() != type.dtype || tensor.rank() != type.rank()) return false;
    for (int64_t axis = 0; axis < type.rank(); ++axis) {
      const Dim expected = sizes.apply(type.shape[axis]);
      if (!expected.is_number()) {
        sizes.bind(expected, tensor.dim(axis));
      } else if (expected != tensor.dim(axis)) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace upslope
