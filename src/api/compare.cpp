#include "api/compare.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "api/model.h"
#include "compiler/precision/precision.h"
#include "core/error.h"
#include "ops/gemm/quantized.h"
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

std::unique_ptr<Executable> exposing(const Executable& model, const std::vector<TensorGap>& gaps) {
  Graph graph = model.graph();
  const Names names = computed_values(graph);
  graph.outputs.clear();
  for (const TensorGap& gap : gaps) graph.outputs.push_back({gap.name, names.at(gap.name)});
  return std::make_unique<Executable>(std::move(graph), model.device(), model.threads());
}

// The real numbers that it stands for.
Tensor as_real(const Graph& graph, const std::string& name, const Tensor& values) {
  const auto steps = graph.origin.find(steps_key(name));
  double scale = 1;
  double zero = 0;
  if (values.dtype() == DType::uint8 && steps != graph.origin.end())
    std::istringstream(steps->second) >> scale >> zero;
  return dequantize(values, scale, zero, DType::float64);
}

double rms_error_between(const Tensor& first, const Tensor& second) {
  if (first.shape() != second.shape()) return INFINITY;
  const double gap = sum(square(where(eq(first, second), 0, first - second))).item();
  if (!std::isfinite(gap)) return INFINITY;
  return gap == 0 ? 0 : std::sqrt(gap / sum(square(where(isfinite(second), second, 0))).item());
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

Comparison::Comparison(const Executable& first, const Executable& second) {
  const Graph& graph = first.graph();
  const Names second_names = computed_values(second.graph());
  std::multimap<ValueId, std::string> shared;
  for (const auto& [name, id] : computed_values(graph)) {
    if (second_names.contains(name)) shared.emplace(id, name);
  }
  if (shared.empty())
    fail("the models have no tensor of one name; compare two builds of one model");

  std::vector<std::set<size_t>> nearest(graph.values.size());
  const auto add = [&](ValueId id, const std::string& node, const std::string& op) {
    while (const auto entry = shared.extract(id)) {
      gaps_.push_back({.name = entry.mapped(),
                       .node = node,
                       .op = op,
                       .sources = {nearest[id].begin(), nearest[id].end()}});
      nearest[id] = {gaps_.size() - 1};
    }
  };
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.outputs) {
      for (const ValueId input : node.inputs)
        nearest[id].insert(nearest[input].begin(), nearest[input].end());
      add(id, node.name, node.label());
    }
  }
  for (const GraphOutput& output : graph.outputs) add(output.value, "", "copy");
  models_[0] = exposing(first, gaps_);
  models_[1] = exposing(second, gaps_);
}

std::vector<TensorGap> Comparison::run(TensorSpan first_inputs, TensorSpan second_inputs) const {
  const std::vector<Tensor> ours = models_[0]->run(first_inputs);
  const std::vector<Tensor> theirs = models_[1]->run(second_inputs);
  std::vector<TensorGap> gaps = gaps_;
  for (size_t i = 0; i < gaps.size(); ++i) {
    const Tensor first = as_real(models_[0]->graph(), gaps[i].name, ours[i]);
    const Tensor second = as_real(models_[1]->graph(), gaps[i].name, theirs[i]);
    gaps[i].error = error_between(first, second);
    gaps[i].rms_error = rms_error_between(first, second);
    gaps[i].has_nan[0] = any(isnan(first)).item() != 0;
    gaps[i].has_nan[1] = any(isnan(second)).item() != 0;
  }
  return gaps;
}

std::vector<TensorGap> compare_models(const Model& first, const Model& second,
                                      const std::map<std::string, Tensor>& inputs) {
  return Comparison(first.executable(), second.executable())
      .run(in_model_order(first, inputs), in_model_order(second, inputs));
}

std::vector<std::pair<double, const TensorGap*>> worst_layers(const std::vector<TensorGap>& gaps,
                                                              size_t count) {
  std::vector<std::pair<double, const TensorGap*>> layers;
  for (const TensorGap& gap : gaps) {
    double before = 0;
    for (const size_t source : gap.sources) before = std::max(before, gaps[source].rms_error);
    if (gap.rms_error > before) layers.emplace_back(gap.rms_error - before, &gap);
  }
  std::ranges::sort(layers, std::greater());
  layers.resize(std::min(count, layers.size()));
  return layers;
}

}  // namespace upslope
