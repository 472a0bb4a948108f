#include "api/compare.h"

#include <cmath>

#include "api/model.h"
#include "core/error.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

using Names = std::map<std::string, ValueId>;

Names computed_values(const Graph& graph) {
  Names names;
  for (const auto& [name, id] : graph.outputs) names.emplace(name, id);
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.outputs) {
      if (!graph.values[id].name.empty()) names.emplace(graph.values[id].name, id);
    }
  }
  return names;
}

std::vector<Tensor> run_for(const Model& model, const Names& names,
                            const std::vector<TensorGap>& wanted,
                            const std::map<std::string, Tensor>& inputs) {
  const Executable& executable = model.executable();
  Graph graph = executable.graph();
  graph.outputs.clear();
  for (const TensorGap& gap : wanted) graph.outputs.push_back({gap.name, names.at(gap.name)});
  return Executable(std::move(graph), executable.device(), executable.threads())
      .run(in_model_order(model, inputs));
}

}  // namespace

double error_between(const Tensor& first, const Tensor& second) {
  if (first.shape() != second.shape()) return INFINITY;
  if (first.numel() == 0) return 0;
  const Tensor a = cast(first, DType::float64);
  const Tensor b = cast(second, DType::float64);
  const Tensor agrees = logical_or(eq(a, b), logical_and(isnan(a), isnan(b)));
  const double gap = amax(where(agrees, 0, abs(a - b))).item();
  if (!std::isfinite(gap)) return INFINITY;
  return gap == 0 ? 0 : gap / amax(where(isfinite(a), maximum(abs(a), abs(b)), 0)).item();
}

std::vector<TensorGap> compare_models(const Model& first, const Model& second,
                                      const std::map<std::string, Tensor>& inputs) {
  const Graph& graph = first.executable().graph();
  const Names first_names = computed_values(graph);
  const Names second_names = computed_values(second.executable().graph());
  std::multimap<ValueId, std::string> shared;
  for (const auto& [name, id] : first_names) {
    if (second_names.contains(name)) shared.emplace(id, name);
  }
  if (shared.empty())
    fail("the models have no tensor of one name; compare two builds of one model");

  std::vector<TensorGap> gaps;
  const auto add = [&](ValueId id, const std::string& node, const std::string& op) {
    while (const auto entry = shared.extract(id)) gaps.push_back({entry.mapped(), node, op});
  };
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.outputs) add(id, node.name, node.label());
  }
  for (const GraphOutput& output : graph.outputs) add(output.value, "", "copy");

  const std::vector<Tensor> ours = run_for(first, first_names, gaps, inputs);
  const std::vector<Tensor> theirs = run_for(second, second_names, gaps, inputs);
  for (size_t i = 0; i < gaps.size(); ++i) {
    gaps[i].error = error_between(ours[i], theirs[i]);
    gaps[i].has_nan[0] = any(isnan(ours[i])).item() != 0;
    gaps[i].has_nan[1] = any(isnan(theirs[i])).item() != 0;
  }
  return gaps;
}

}  // namespace upslope
