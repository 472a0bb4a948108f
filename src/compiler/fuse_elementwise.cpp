// Merges elementwise nodes into one program, so that what passes between them stays in registers.
// A group ends in an elementwise node, or in a reduction, whose `load` program it then becomes.
#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_map>

#include "compiler/passes.h"
#include "compiler/precision/quantized_activations.h"
#include "core/dtype.h"
#include "core/error.h"
#include "ops/elementwise/elementwise.h"
#include "ops/reduce/reduce.h"

namespace upslope {
namespace {

// Longer programs gain little more, and their many registers make the tiles small.
constexpr size_t kMaxFusedInstructions = 96;

// Nodes that run as one program. The last is the only one whose result is stored.
struct Group {
  std::vector<const Node*> members;
  size_t instructions = 0;
  Shape shape;
};

// Of an elementwise node or a reduction.
ProgramPtr program_in(const Node& node) {
  if (node.op == &kElementwiseOp) return node.attrs.get<ProgramPtr>("program");
  const ProgramPtr load = reduce_options(node.attrs).load;
  return load ? load : identity_program();
}

// Whether storing the node's result leaves it as it was in the register. The rounding of a 16-bit
// result may be skipped, unless the node is a cast, whose whole purpose is that rounding. Once
// nodes have been fused, any of them may end in a cast.
bool can_stay_in_register(const Node& node, bool is_fused) {
  const DType stored = node.attrs.get<DType>("dtype");
  const ScalarOp last = program_in(node)->instructions().back().op;
  if (stored == DType::boolean) return last >= ScalarOp::eq && last <= ScalarOp::le;
  const DType compute = node.attrs.get<DType>("compute");
  return stored == compute ||
         (is_floating(stored) && compute == DType::float32 && last != ScalarOp::input && !is_fused);
}

Shape joint_shape(const Graph& graph, const std::vector<ValueId>& values) {
  Shape shape;
  for (const ValueId id : values)
    shape = broadcast_shapes("fuse", shape, graph.values[id].type.shape);
  return shape;
}

// Walking backward, a node joins the group that holds all of its readers. One of a smaller shape
// stays out, or it would be computed again for each element that it is broadcast to.
std::unordered_map<const Node*, Group> find_groups(const Graph& graph, bool with_reductions,
                                                   MayMove may_move) {
  const Uses uses(graph);
  std::unordered_map<const Node*, Group> groups;  // by their last node
  std::unordered_map<const Node*, const Node*> last_of;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (node->op != &kElementwiseOp && (node->op != &kReduceOp || !with_reductions)) continue;
    const size_t instructions = program_in(*node)->instructions().size();
    const Shape shape = joint_shape(graph, node->inputs);
    const auto& readers = uses.readers(node->outputs[0]);
    const Node* last = readers.empty() ? nullptr : last_of[readers[0]];
    const bool joins =
        node->op == &kElementwiseOp && last != nullptr &&
        can_stay_in_register(*node, /*is_fused=*/with_reductions) &&
        std::ranges::all_of(readers, [&](const Node* reader) { return last_of[reader] == last; }) &&
        groups[last].shape == shape &&
        last->attrs.get<DType>("compute") == node->attrs.get<DType>("compute") &&
        groups[last].instructions + instructions <= kMaxFusedInstructions && may_move(*node, *last);
    last_of[&*node] = joins ? last : &*node;
    Group& group = groups[last_of[&*node]];
    group.members.insert(group.members.begin(), &*node);
    group.instructions += instructions;
    group.shape = shape;
  }
  return groups;
}

// A constant of one element becomes part of the program, where kernels can see what it is.
std::optional<double> as_immediate(const Value& value) {
  if (!value.constant.defined() || value.constant.numel() != 1) return std::nullopt;
  const double number = value.constant.item();
  if (!is_floating(value.type.dtype) && std::abs(number) >= 0x1p53) return std::nullopt;
  return number;
}

// The group's program, and the values that are its inputs.
std::pair<ProgramPtr, std::vector<ValueId>> merge_programs(const Graph& graph, const Group& group,
                                                           bool embeds_constants) {
  std::map<ValueId, Expr> formulas;
  std::vector<ValueId> inputs;
  std::vector<std::string> names;
  for (const Node* member : group.members) {
    std::vector<Expr> operands;
    for (const ValueId id : member->inputs) {
      if (!formulas.contains(id)) {
        const auto immediate = embeds_constants ? as_immediate(graph.values[id]) : std::nullopt;
        formulas.emplace(id, immediate ? *immediate : Expr::input(static_cast<int>(inputs.size())));
        if (!immediate) inputs.push_back(id);
      }
      operands.push_back(formulas.at(id));
    }
    const ProgramPtr program = program_in(*member);
    formulas.emplace(member->outputs[0], (*program)(operands));
    if (program != identity_program()) names.push_back(program->name());
  }
  // The inputs alone decide the result's shape, so a constant that adds axes must remain one.
  if (embeds_constants && (inputs.empty() || joint_shape(graph, inputs) != group.shape)) {
    return merge_programs(graph, group, false);
  }
  return {make_program(names.empty() ? "copy" : join(names, "+"), static_cast<int>(inputs.size()),
                       formulas.at(group.members.back()->outputs[0])),
          inputs};
}

constexpr auto kAlways = [](const Node&, const Node&) { return true; };

Graph fuse_groups(const Graph& graph, bool with_reductions, MayMove may_move) {
  const auto groups = find_groups(graph, with_reductions, may_move);
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    const auto group = groups.find(&node);
    if (group == groups.end()) return std::nullopt;
    if (node.op == &kReduceOp && group->second.members.size() == 1) return std::nullopt;
    const auto [program, ids] = merge_programs(graph, group->second, true);
    const Tensors inputs = values.of(ids);
    // fold_constants left these because the result is too large to store. A call would fold them.
    if (std::ranges::none_of(inputs, is_traced)) return std::nullopt;
    Attrs attrs = node.attrs;
    attrs.set(node.op == &kReduceOp ? "load" : "program", program);
    return call(*node.op, inputs, attrs);
  });
}

// Gives each elementwise node and reduction its own copy of a dequantize node that it shares. The
// copy fuses with it, so that it reads bytes rather than floats.
Graph repeat_dequantizers(const Graph& graph) {
  const Uses uses(graph);
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    if (node.op != &kElementwiseOp && node.op != &kReduceOp) return std::nullopt;
    Tensors inputs = values.of(node.inputs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Node* source = dequantizer_of(uses, node.inputs[i]);
      if (source != nullptr && uses.readers(node.inputs[i]).size() > 1)
        inputs[i] = keep_node(graph, *source, values.of(source->inputs))[0];
    }
    return keep_node(graph, node, inputs);
  });
}

}  // namespace

Graph fuse_elementwise(const Graph& graph) {
  return has_dequantizers(graph) ? fuse_groups(repeat_dequantizers(graph), false, kAlways)
                                 : fuse_groups(graph, false, kAlways);
}

Graph fuse_reductions(const Graph& graph) { return fuse_programs(graph, kAlways); }

Graph fuse_programs(const Graph& graph, MayMove may_move) {
  return fuse_groups(graph, true, may_move);
}

}  // namespace upslope
