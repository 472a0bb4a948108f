// Backward needs some of forward's values. Each is either saved, or computed again from others that
// are. The cheapest choice is a minimum cut between what only forward can do and what backward
// must.
#include <algorithm>
#include <cmath>

#include "compiler/rewriter.h"
#include "compiler/traced.h"
#include "compiler/traced/lifetimes.h"
#include "compiler/traced/min_cut.h"
#include "core/dtype.h"
#include "kernels/scalar_cost.h"
#include "ops/control.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/views.h"

namespace upslope {
namespace {

// Costs are in cycles for a vector of float32, measured with AVX-512 on tensors of some megabytes.
constexpr double kReadCost = 4;
constexpr double kWriteCost = 4;
// The price of keeping it in memory until backward.
constexpr double kKeepCost = 3;

double words_in(const Shape& shape, DType dtype) { return estimated_bytes({dtype, shape}) / 4; }

class Partitioner {
 public:
  explicit Partitioner(const JointGraph& joint)
      : joint_(joint),
        graph_(joint.graph),
        uses_(graph_),
        is_late_(graph_.values.size()),
        output_of_(graph_.values.size(), -1) {
    find_late_nodes();
    find_forward_nodes();
    // Backward starts by undoing such a reshape, before it has read any size.
    const bool reads_sizes = std::ranges::count(graph_.nodes, &kReadSizesOp, &Node::op) > 0;
    for (int64_t index = 0; index < static_cast<int64_t>(joint.forward_outputs); ++index) {
      const ValueId id = graph_.outputs[index].value;
      output_of_[reads_sizes ? id : before_reshapes(uses_, id)] = index;
    }
  }

  Partition run() const {
    Partition result{.forward = graph_, .backward = graph_};
    Graph& forward = result.forward;
    forward.inputs.resize(joint_.forward_inputs);
    forward.outputs.resize(joint_.forward_outputs);
    forward.nodes.clear();
    for (const Node& node : graph_.nodes) {
      if (!is_late_node_[index_of(node)]) forward.nodes.push_back(node);
    }

    Graph& backward = result.backward;
    backward.outputs.erase(backward.outputs.begin(),
                           backward.outputs.begin() + joint_.forward_outputs);
    backward.nodes = choose_backward_nodes();
    backward.inputs.clear();
    for (const ValueId id : missing_values(backward)) save(id, result);
    backward.inputs.insert(backward.inputs.end(), graph_.inputs.begin() + joint_.forward_inputs,
                           graph_.inputs.end());
    remove_unused(forward);
    remove_unused(backward);
    return result;
  }

 private:
  size_t index_of(const Node& node) const { return &node - graph_.nodes.data(); }
  double words_of(ValueId id) const {
    return words_in(graph_.values[id].type.shape, graph_.values[id].type.dtype);
  }
  std::optional<size_t> input_index(ValueId id) const {
    if (uses_.producer(id) != nullptr) return std::nullopt;
    return std::ranges::find(graph_.inputs, id) - graph_.inputs.begin();
  }
  bool is_overwritten(size_t input) const {
    return std::ranges::count(joint_.overwritten_inputs, input) > 0;
  }

  // Late values and sizes exist only once backward runs.
  void find_late_nodes() {
    for (size_t i = joint_.forward_inputs; i < graph_.inputs.size(); ++i)
      is_late_[graph_.inputs[i]] = true;
    std::set<int64_t> late_names;
    for (const Node& node : graph_.nodes) {
      std::set<int64_t> names;
      if (!late_names.empty()) add_needed_names(node, names);
      const bool is_late =
          std::ranges::any_of(node.inputs, [&](ValueId id) -> bool { return is_late_[id]; }) ||
          std::ranges::any_of(names, [&](int64_t name) { return late_names.contains(name); });
      is_late_node_.push_back(is_late);
      if (!is_late) continue;
      for (const ValueId id : node.outputs) is_late_[id] = true;
      for (const Dim name : defined_sizes(node)) late_names.insert(DimCode::of(name));
    }
  }

  // Those that forward runs whatever is saved.
  void find_forward_nodes() {
    std::vector<bool> is_needed(graph_.values.size());
    for (size_t i = 0; i < joint_.forward_outputs; ++i) is_needed[graph_.outputs[i].value] = true;
    is_forward_node_.resize(graph_.nodes.size());
    for (size_t index = graph_.nodes.size(); index-- > 0;) {
      const Node& node = graph_.nodes[index];
      if (std::ranges::none_of(node.outputs, [&](ValueId id) -> bool { return is_needed[id]; }))
        continue;
      is_forward_node_[index] = true;
      for (const ValueId id : node.inputs) is_needed[id] = true;
    }
  }

  // Whether a kernel that does not fuse reads the value, which must then be in memory.
  bool has_opaque_reader(ValueId id, bool in_forward) const {
    return std::ranges::any_of(uses_.readers(id), [&](const Node* reader) {
      if (reader == nullptr) return false;
      if (is_view(*reader)) return has_opaque_reader(reader->outputs[0], in_forward);
      return is_forward_node_[index_of(*reader)] == in_forward && is_opaque(*reader);
    });
  }

  // A reduction is not computed again: fused otherwise, it might round otherwise, and backward may
  // compare what follows from it with a saved maximum.
  double cost_in_backward(const Node& node) const {
    if (is_view(node)) return 0;
    if (!node.op->can_fold) return MinCut::kUncuttable;
    if (!is_forward_node_[index_of(node)]) return 0;
    if (node.op != &kElementwiseOp) return MinCut::kUncuttable;
    double cost = 0;
    for (const Instruction& instruction : node.attrs.get<ProgramPtr>("program")->instructions())
      cost += cycles_of(instruction.op);
    const ValueId id = node.outputs[0];
    return cost * words_in(graph_.values[id].type.shape, node.attrs.get<DType>("compute")) +
           (has_opaque_reader(id, /*in_forward=*/false) ? kReadCost + kWriteCost : 0) *
               words_of(id);
  }

  double cost_of_saving(ValueId id) const {
    const Node* node = uses_.producer(id);
    if (node != nullptr && is_view(*node)) return MinCut::kUncuttable;
    const bool is_kept = node == nullptr ? !is_overwritten(*input_index(id)) : output_of_[id] >= 0;
    const bool is_written =
        is_kept || (node != nullptr && is_forward_node_[index_of(*node)] &&
                    (node->op != &kElementwiseOp || has_opaque_reader(id, /*in_forward=*/true)));
    return (kReadCost + (is_written ? 0 : kWriteCost) + (is_kept ? 0 : kKeepCost)) * words_of(id);
  }

  // The vertices are the values and then the nodes. On the sink's side are the values that backward
  // needs, and the nodes that it runs.
  std::vector<Node> choose_backward_nodes() const {
    const size_t first_node = graph_.values.size();
    MinCut cut(first_node + graph_.nodes.size());
    // Whole numbers keep the flows exact, and make the smallest value cost something.
    const auto add_edge = [&](size_t from, size_t to, double cost) {
      cut.add_edge(from, to, std::ceil(4 * cost));
    };
    for (size_t i = 0; i < joint_.forward_inputs; ++i)
      add_edge(cut.source(), graph_.inputs[i], cost_of_saving(graph_.inputs[i]));
    for (const Node& node : graph_.nodes) {
      const size_t vertex = first_node + index_of(node);
      const bool must_run = is_late_node_[index_of(node)] || node.op == &kReadSizesOp;
      for (const ValueId id : node.inputs) {
        if (!is_late_[id]) add_edge(id, must_run ? cut.sink() : vertex, MinCut::kUncuttable);
      }
      if (must_run) continue;
      add_edge(cut.source(), vertex, cost_in_backward(node));
      for (const ValueId id : node.outputs) add_edge(vertex, id, cost_of_saving(id));
    }
    for (size_t i = joint_.forward_outputs; i < graph_.outputs.size(); ++i)
      add_edge(graph_.outputs[i].value, cut.sink(), MinCut::kUncuttable);

    const std::vector<bool> is_in_backward = cut.solve();
    std::vector<Node> nodes;
    for (const Node& node : graph_.nodes) {
      if (is_in_backward[first_node + index_of(node)]) nodes.push_back(node);
    }
    return nodes;
  }

  // The values that backward reads and does not compute.
  std::vector<ValueId> missing_values(const Graph& backward) const {
    std::vector<bool> is_missing(graph_.values.size());
    for (const GraphOutput& output : backward.outputs) is_missing[output.value] = true;
    std::set<int64_t> names;
    for (auto node = backward.nodes.rbegin(); node != backward.nodes.rend(); ++node) {
      bool is_used = std::ranges::any_of(
          defined_sizes(*node), [&](Dim name) { return names.contains(DimCode::of(name)); });
      for (const ValueId id : node->outputs) {
        is_used = is_used || is_missing[id];
        is_missing[id] = false;
      }
      if (!is_used) continue;
      add_needed_names(*node, names);
      for (const ValueId id : node->inputs) is_missing[id] = true;
    }
    std::vector<ValueId> ids;
    for (ValueId id = 0; id < std::ssize(is_missing); ++id) {
      if (is_missing[id] && !is_late_[id] && !graph_.values[id].constant.defined())
        ids.push_back(id);
    }
    return ids;
  }

  static void prepend(Graph& graph, const Op& op, Attrs attrs, ValueId input, ValueId output) {
    graph.nodes.insert(graph.nodes.begin(), {.op_name = std::string(op.name),
                                             .op = &op,
                                             .attrs = std::move(attrs),
                                             .inputs = {input},
                                             .outputs = {output}});
  }
  static ValueId add_value(Graph& graph, const Value& value) {
    graph.values.push_back({.name = value.name, .type = value.type});
    return static_cast<ValueId>(graph.values.size() - 1);
  }

  void save(ValueId id, Partition& result) const {
    auto& [forward, backward, saved] = result;
    const Value& value = graph_.values[id];
    const std::optional<size_t> input = input_index(id);
    backward.inputs.push_back(id);
    if (input && !is_overwritten(*input)) return saved.push_back({true, *input});
    if (!input && output_of_[id] >= 0) {
      saved.push_back({false, static_cast<size_t>(output_of_[id])});
      const ValueId output = graph_.outputs[output_of_[id]].value;
      if (output == id) return;
      backward.inputs.back() = add_value(backward, graph_.values[output]);
      return prepend(backward, kReshapeOp, {{"shape", value.type.shape}}, backward.inputs.back(),
                     id);
    }
    saved.push_back({false, forward.outputs.size()});
    forward.outputs.push_back({value.name, input ? add_value(forward, value) : id});
    if (!input) return;
    const DType dtype = value.type.dtype;
    prepend(forward, kElementwiseOp,
            {{"program", identity_program()}, {"compute", compute_type(dtype)}, {"dtype", dtype}},
            id, forward.outputs.back().value);
  }

  const JointGraph& joint_;
  const Graph& graph_;
  Uses uses_;
  std::vector<bool> is_late_;
  std::vector<bool> is_late_node_;
  std::vector<bool> is_forward_node_;
  // For each value, forward's output that is a reshape of it, or -1.
  std::vector<int64_t> output_of_;
};

}  // namespace

Partition partition(const JointGraph& joint) { return Partitioner(joint).run(); }

}  // namespace upslope
