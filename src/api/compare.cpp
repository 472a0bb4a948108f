#include "api/compare.h"

#include <algorithm>
#include <cmath>

#include "api/model.h"
#include "compiler/bodies.h"
#include "compiler/layers.h"
#include "compiler/probes.h"
#include "core/error.h"
#include "ops/elementwise/elementwise.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// Of a tensor in a loop, only this many iterations are kept, which bounds the memory.
constexpr size_t kMaxIterations = 16;

// From here up, rounding to float16 gives infinity.
constexpr double kFloat16Overflow = 65520;

using Names = std::map<std::string, const Value*>;

// The model's outputs, and the named values that its nodes compute, at any depth.
Names computed_values(const Graph& model) {
  Names names;
  for (const auto& [name, id] : model.outputs) names.emplace(name, &model.values[id]);
  visit_graphs(model, [&](const Graph& graph, const std::string& scope) {
    for (const Node& node : graph.nodes) {
      for (const ValueId id : node.outputs) {
        const Value& value = graph.values[id];
        if (!value.name.empty()) names.emplace(scope + value.name, &value);
      }
    }
  });
  return names;
}

// Lists the gaps in the order in which a model computes them, and finds each one's sources.
class GapLister {
 public:
  // The positions of the nearest gaps that a value is computed from, or of its own.
  using Sources = std::set<size_t>;

  GapLister(const Graph& first, const Graph& second) {
    const Names second_names = computed_values(second);
    for (const auto& [name, value] : computed_values(first)) {
      if (second_names.contains(name)) unlisted_.emplace(value, name);
    }
    std::vector<Sources> outputs = add_graph(first, std::vector<Sources>(first.inputs.size()));
    for (size_t i = 0; i < outputs.size(); ++i)
      add_value(first.values[first.outputs[i].value], "", "copy", outputs[i]);
  }

  const std::vector<TensorGap>& gaps() const { return gaps_; }

 private:
  void add_value(const Value& value, const std::string& node, const std::string& op,
                 Sources& sources) {
    while (const auto entry = unlisted_.extract(&value)) {
      gaps_.push_back({.name = entry.mapped(),
                       .node = node,
                       .op = op,
                       .sources = {sources.begin(), sources.end()}});
      sources = {gaps_.size() - 1};
    }
  }

  // From the sources of the graph's inputs to those of its outputs.
  std::vector<Sources> add_graph(const Graph& graph, std::span<const Sources> inputs) {
    std::vector<Sources> sources(graph.values.size());
    for (size_t i = 0; i < inputs.size(); ++i) sources[graph.inputs[i]] = inputs[i];
    // A cast only rounds or converts what its layer computed, so it goes by the layer's operator.
    std::map<const Node*, std::string> ops;
    for (const Layer& layer : layers_of(graph)) {
      for (const Node& node : layer.nodes)
        ops[&node] = node.label() == "cast" ? layer.op : node.label();
    }
    for (const Node& node : graph.nodes) {
      std::vector<Sources> read;
      read.reserve(node.inputs.size());
      for (const ValueId id : node.inputs) read.push_back(sources[id]);
      const auto add_to_output = [&](size_t output, const Sources& more) {
        sources[node.outputs[output]].insert(more.begin(), more.end());
      };
      if (is_control_flow(node)) {
        for (const Graph* body : node.bodies()) {
          const auto returned = add_graph(*body, std::span(read).subspan(body_input_offset(node)));
          for (size_t i = 0; i < returned.size(); ++i) add_to_output(i, returned[i]);
        }
      }
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        for (const Sources& more : read) add_to_output(i, more);
        add_value(graph.values[node.outputs[i]], node.name, ops[&node], sources[node.outputs[i]]);
      }
    }
    std::vector<Sources> outputs;
    outputs.reserve(graph.outputs.size());
    for (const GraphOutput& output : graph.outputs) outputs.push_back(sources[output.value]);
    return outputs;
  }

  std::multimap<const Value*, std::string> unlisted_;  // an output may give a value a second name
  std::vector<TensorGap> gaps_;
};

// The first `count` values of a tensor, joined into one, as the real numbers that they stand for.
Tensor as_float64(const Graph& model, const std::string& name, std::vector<Tensor> values,
                  size_t count) {
  values.resize(count);
  if (count > 1) {
    for (Tensor& value : values) value = flatten(value);
  }
  const Tensor joined = count > 1 ? cat(values) : values[0];
  return cast(dequantize_value(model, name, joined, DType::float64), DType::float64);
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

Comparison::Comparison(const Executable& first, const Executable& second)
    : gaps_(GapLister(first.graph(), second.graph()).gaps()), probes_(std::make_unique<Probes>()) {
  if (gaps_.empty()) fail("the models have no tensor of one name; compare two builds of one model");
  add_probes(first, sides_[0]);
  add_probes(second, sides_[1]);
}

Comparison::~Comparison() = default;

void Comparison::add_probes(const Executable& model, Side& side) {
  const Names names = computed_values(model.graph());
  std::multimap<const Value*, size_t> gaps_of;
  for (size_t i = 0; i < gaps_.size(); ++i) gaps_of.emplace(names.at(gaps_[i].name), i);
  Graph probed = for_each_graph(model.graph(), [&](const Graph& graph) {
    Graph result = graph;
    for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
      while (const auto entry = gaps_of.extract(&graph.values[id])) {
        probes_->add(result, id, [&side, gap = entry.mapped()](const Tensor& x) {
          if (side.seen[gap].size() < kMaxIterations)
            overwrite(side.seen[gap].emplace_back(empty(x.sizes(), x.dtype())), x);
        });
      }
    }
    return result;
  });
  side.model = std::make_unique<Executable>(std::move(probed), model.device(), model.threads());
}

std::vector<TensorGap> Comparison::run(TensorSpan first_inputs, TensorSpan second_inputs) {
  for (Side& side : sides_) side.seen.assign(gaps_.size(), {});
  sides_[0].model->run(first_inputs);
  sides_[1].model->run(second_inputs);
  std::vector<TensorGap> gaps = gaps_;
  for (size_t i = 0; i < gaps.size(); ++i) {
    const size_t count = std::min(sides_[0].seen[i].size(), sides_[1].seen[i].size());
    if (count == 0) continue;
    const auto values_in = [&](Side& side) {
      return as_float64(side.model->graph(), gaps[i].name, std::move(side.seen[i]), count);
    };
    const Tensor first = values_in(sides_[0]);
    const Tensor second = values_in(sides_[1]);
    gaps[i].was_computed = true;
    gaps[i].error = error_between(first, second);
    gaps[i].rms_error = rms_error_between(first, second);
    gaps[i].has_nan[0] = any(isnan(first)).item() != 0;
    gaps[i].has_nan[1] = any(isnan(second)).item() != 0;
  }
  return gaps;
}

std::vector<TensorGap> compare_models(const Model& first, const Model& second,
                                      const std::map<std::string, Tensor>& inputs) {
  const auto one = first.variants().variant_for(inputs);
  const auto other = second.variants().variant_for(inputs);
  const std::vector<TensorGap> all_gaps =
      Comparison(*one, *other)
          .run(in_graph_order(one->graph(), inputs), in_graph_order(other->graph(), inputs));
  std::vector<TensorGap> gaps;
  std::vector<size_t> new_positions;
  for (const TensorGap& gap : all_gaps) {
    new_positions.push_back(gaps.size());
    if (!gap.was_computed) continue;
    std::vector<size_t>& sources = gaps.emplace_back(gap).sources;
    std::erase_if(sources, [&](size_t source) { return !all_gaps[source].was_computed; });
    for (size_t& source : sources) source = new_positions[source];
  }
  return gaps;
}

std::vector<Overflow> find_overflows(const Model& model,
                                     const std::map<std::string, Tensor>& inputs) {
  const auto variant = model.variants().variant_for(inputs);
  const Executable& executable = *variant;
  std::vector<Overflow> overflows;
  Probes probes;
  bool rounds = false;
  Graph probed = with_probes(executable.graph(), [&](Graph& graph, const Layer& layer) {
    const std::string result = layer.outputs.empty() ? "" : graph.values[layer.outputs[0]].name;
    const Overflow place{.name = layer.scope + result, .node = layer.name, .op = layer.op};
    const auto observe = [&overflows, place](const Tensor& x) {
      const double largest = x.numel() == 0 ? 0 : amax(where(isfinite(x), abs(x), 0)).item();
      if (largest < kFloat16Overflow) return;
      auto found = std::ranges::find_if(overflows, [&](const Overflow& earlier) {
        return earlier.name == place.name && earlier.node == place.node;
      });
      if (found == overflows.end()) found = overflows.insert(found, place);
      found->largest = std::max(found->largest, largest);
    };
    for (const Node& node : layer.nodes) {
      if (node.label() != "cast" || graph.values[node.outputs[0]].type.dtype != DType::float16 ||
          graph.values[node.inputs[0]].type.dtype != DType::float32)
        continue;
      probes.add(graph, node.inputs[0], observe);
      rounds = true;
    }
  });
  if (rounds) {
    Executable(std::move(probed), executable.device(), executable.threads())
        .run(in_graph_order(executable.graph(), inputs));
  }
  return overflows;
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
