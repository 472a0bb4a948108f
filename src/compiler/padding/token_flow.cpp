#include "compiler/padding/token_flow.h"

#include <algorithm>

#include "core/dtype.h"
#include "ops/creation.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gemm/attention.h"
#include "ops/movement/movement.h"
#include "ops/movement/views.h"
#include "ops/reduce/reduce.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

constexpr size_t kFirstScoreInput = 3;
// A key is hidden if the masks put it this far below zero or another key. The weakest mask in use
// is -10000. The scores themselves are taken to differ by far less.
constexpr double kHidingGap = 9000;
// A query is blind if even its best key is this low. It then attends to hidden keys.
constexpr double kBlindScore = -4000;

// For each instruction, whether it depends on an input that `is_marked`.
std::vector<bool> dependence(const Program& program, FunctionRef<bool(size_t)> is_marked) {
  std::vector<bool> depends;
  for (const Instruction& step : program.instructions()) {
    const auto operands = std::span(step.operands).first(info(step.op).arity);
    depends.push_back(step.op == ScalarOp::input
                          ? is_marked(step.operands[0])
                          : std::ranges::any_of(operands, [&](size_t i) { return depends[i]; }));
  }
  return depends;
}

// Whether what the program hides can be read from its result for a product of zero.
bool treats_scores_alike(const Program& score) {
  const std::vector<bool> depends = dependence(score, [](size_t input) { return input == 0; });
  for (size_t i = 0; i < depends.size(); ++i) {
    const auto [op, operands, _] = score.instructions()[i];
    constexpr std::array kSmooth{ScalarOp::input, ScalarOp::add,  ScalarOp::sub,    ScalarOp::mul,
                                 ScalarOp::div,   ScalarOp::tanh, ScalarOp::maximum};
    const bool selects = op == ScalarOp::where && !depends[operands[0]];
    const bool is_nonlinear = (op == ScalarOp::div && depends[operands[1]]) ||
                              (op == ScalarOp::mul && depends[operands[0]] && depends[operands[1]]);
    if (is_nonlinear) return false;
    if (depends[i] && !selects && std::ranges::count(kSmooth, op) == 0) return false;
  }
  return true;
}

bool have_equal_masks(const Node& a, const Node& b) {
  const auto steps = [](const Node& node) -> const auto& {
    return node.attrs.get<ProgramPtr>("score")->instructions();
  };
  return std::ranges::equal(std::span(a.inputs).subspan(kFirstScoreInput),
                            std::span(b.inputs).subspan(kFirstScoreInput)) &&
         steps(a) == steps(b);
}

}  // namespace

TokenFlow::TokenFlow(const Graph& graph)
    : graph_(graph),
      axes_(graph.values.size()),
      follows_inputs_(graph.values.size()),
      follows_partial_(graph.values.size()) {
  const auto first = std::ranges::find(graph.nodes, &kAttentionOp, &Node::op);
  if (first == graph.nodes.end() || !has_checked_ranks(graph) ||
      shape_of(first->inputs[1]).size() < 3 || shape_of(first->inputs[1]).back() == 0) {
    obstacle_ = "it has no attention over a batch of texts";
    return;
  }
  batch_ = shape_of(first->inputs[1])[0];
  length_ = shape_of(first->inputs[1]).back();
  for (const ValueId id : graph.inputs) follows_inputs_[id] = true;
  for (const Node& node : graph.nodes) {
    if (!follow(node)) {
      obstacle_ = node.describe() + " reads every token, masked or not";
      return;
    }
    const auto any_input = [&](const std::vector<bool>& flags) {
      return std::ranges::any_of(node.inputs, [&](ValueId id) { return flags[id]; });
    };
    for (const ValueId id : node.outputs) {
      follows_inputs_[id] = any_input(follows_inputs_);
      follows_partial_[id] = axes_[id] || any_input(follows_partial_);
    }
  }
  if (attentions_.empty()) obstacle_ = "its attention has no mask";
}

const Ints* TokenFlow::whole_inputs(const Node& node) const {
  const auto found = packed_.find(&node);
  return found == packed_.end() ? nullptr : &found->second;
}

bool TokenFlow::is_mask(ValueId value, int64_t rank) const {
  const Shape& shape = shape_of(value);
  return follows_inputs_[value] && std::ssize(shape) == rank && shape[0] == batch_;
}

bool TokenFlow::follow(const Node& node) {
  const auto partial =
      std::ranges::find_if(node.inputs, [&](ValueId id) { return axes_[id].has_value(); });
  if (partial == node.inputs.end()) {
    if (node.op->multiply_adds != nullptr && node.op != &kAttentionOp) follow_rows(node, 1);
    return true;
  }
  if (node.op == &kAttentionOp) return follow_attention(node);
  if (node.op->view != nullptr || node.op == &kConcatOp) return follow_view(node, *partial);
  return follow_masking(node, *partial) || follow_rows(node, *axes_[*partial]);
}

bool TokenFlow::follow_attention(const Node& node) {
  const int64_t rank = std::ssize(shape_of(node.outputs[0]));
  const auto has_axis = [&](size_t input, int64_t axis) {
    const ValueId id = node.inputs[input];
    return !axes_[id] || (axes_[id] == axis && std::ssize(shape_of(id)) == rank);
  };
  const auto masks = std::span(node.inputs).subspan(kFirstScoreInput);
  if (!has_axis(0, rank - 2) || !has_axis(1, rank - 1) || !has_axis(2, rank - 2) ||
      shape_of(node.outputs[0])[0] != batch_ ||
      std::ranges::any_of(masks, [&](ValueId id) { return follows_partial_[id]; })) {
    return false;
  }
  axes_[node.outputs[0]] = axes_[node.inputs[0]];
  if (!axes_[node.inputs[1]] && !axes_[node.inputs[2]]) return true;
  // Under a causal rule, a query may see none of the keys that its mask prefers.
  if (node.attrs.has("causal_offset") ||
      std::ranges::none_of(masks, [&](ValueId id) { return is_mask(id, rank); }) ||
      !treats_scores_alike(*node.attrs.get<ProgramPtr>("score"))) {
    return false;
  }
  const auto is_same = [&](const Node* other) { return have_equal_masks(node, *other); };
  if (std::ranges::none_of(attentions_, is_same)) attentions_.push_back(&node);
  return true;
}

bool TokenFlow::follow_view(const Node& node, ValueId input) {
  const Shape& from = shape_of(input);
  const Shape& to = shape_of(node.outputs[0]);
  int64_t axis = *axes_[input];
  if (node.op == &kPermuteOp) {
    const Ints order = node.attrs.integers("order");
    if (order[0] != 0) return false;
    axis = std::ranges::find(order, axis) - order.begin();
  } else if (node.op == &kReshapeOp) {
    const Dim outer = product({from.begin(), from.begin() + axis});
    for (axis = 1; axis < std::ssize(to); ++axis) {
      if (to[axis] == length_ && product({to.begin(), to.begin() + axis}) == outer) break;
    }
    if (axis >= std::ssize(to)) return false;
  } else if (node.op == &kSliceOp) {
    const auto& steps = node.attrs.get<Shape>("steps");
    if (steps[0] != 1 || steps[axis] != 1 || to[0] != batch_) return false;
    if (to[axis] != length_) {
      slices_.push_back(&node);
      return true;
    }
  } else if (node.op == &kConcatOp) {
    const auto differs = [&](ValueId id) { return axes_[id] && axes_[id] != axis; };
    const int64_t along = node.attrs.integer("axis");
    if (along <= 0 || along == axis || std::ranges::any_of(node.inputs, differs)) return false;
  } else if (node.op != &kExpandOp || from.size() != to.size()) {
    return false;
  }
  axes_[node.outputs[0]] = axis;
  return to[0] == batch_ && to[axis] == length_;
}

bool TokenFlow::follow_masking(const Node& node, ValueId first) {
  const int64_t rank = std::ssize(shape_of(first));
  const int64_t axis = *axes_[first];
  const bool has_epilogue = node.op->epilogue != EpilogueKind::none && call_on_rows(node, axis);
  const char* const key = has_epilogue ? "epilogue" : node.op == &kReduceOp ? "load" : "program";
  if ((!has_epilogue && node.op != &kElementwiseOp && node.op != &kReduceOp) ||
      !node.attrs.has(key))
    return false;
  const Program& program = *node.attrs.get<ProgramPtr>(key);
  std::vector<ValueId> inputs(node.inputs.end() - program.input_count(), node.inputs.end());
  if (has_epilogue) inputs[0] = first;  // it stands for the product
  for (const ValueId id : inputs) {
    const int64_t own_rank = std::ssize(shape_of(id));
    if (own_rank > rank || (axes_[id] && (axes_[id] != axis || own_rank != rank))) return false;
    const int64_t own_axis = axis - (rank - own_rank);
    if (own_axis >= 0 && shape_of(id)[own_axis] != 1 && shape_of(id)[own_axis] != length_)
      return false;
    if (own_rank == rank && shape_of(id)[0] != 1 && shape_of(id)[0] != batch_) return false;
  }
  const auto late = dependence(program, [&](size_t i) { return follows_partial_[inputs[i]]; });
  const auto partial = dependence(program, [&](size_t i) { return axes_[inputs[i]].has_value(); });
  const auto masked = dependence(program, [&](size_t i) { return is_mask(inputs[i], rank); });
  const std::vector<Expr> formulas = program.formulas(input_exprs(program.input_count()));
  const auto [op, operands, _] = program.instructions().back();
  const auto [a, b, c] = operands;
  const auto is_gate = [&](size_t i) { return masked[i] && !late[i]; };
  std::optional<Expr> keeps;
  if (op == ScalarOp::mul && (is_gate(a) || is_gate(b))) {
    keeps = scalar::ne(formulas[is_gate(a) ? a : b], 0);
  } else if (op == ScalarOp::where && is_gate(a) && partial[b] != partial[c]) {
    keeps = partial[b] ? scalar::ne(formulas[a], 0) : scalar::eq(formulas[a], 0);
  }
  if (!keeps) return false;
  const DType compute = has_epilogue ? DType::float32 : node.attrs.get<DType>("compute");
  maskings_.push_back(
      {inputs, make_program("keeps", program.input_count(), *keeps), compute, axis});
  return true;
}

bool TokenFlow::follow_rows(const Node& node, int64_t axis) {
  const std::optional<SlicedCall> call = call_on_rows(node, axis);
  if (!call) return false;
  for (const ValueId id : node.outputs) axes_[id] = axis;
  if (axis == 1) packed_.emplace(&node, call->whole_inputs);
  return true;
}

std::optional<SlicedCall> TokenFlow::call_on_rows(const Node& node, int64_t axis) const {
  if (node.op->slice_rule == nullptr || node.outputs.empty()) return std::nullopt;
  const Shape& output = shape_of(node.outputs[0]);
  const int64_t rank = std::ssize(output);
  if (axis >= rank || output[0] != batch_ || output[axis] != length_) return std::nullopt;
  TensorTypes inputs;
  for (const ValueId id : node.inputs) inputs.push_back(graph_.values[id].type);
  const auto slice = [&](int64_t along) {
    return node.op->slice_rule(inputs, node.attrs, output,
                               {.axis = along, .start = 0, .length = 1});
  };
  std::optional<SlicedCall> call = slice(axis);
  if (!call || !slice(0)) return std::nullopt;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<int64_t> own = axes_[node.inputs[i]];
    const bool is_whole = std::ranges::count(call->whole_inputs, i) > 0;
    if (own && (is_whole || own != axis || inputs[i].rank() != rank)) return std::nullopt;
    if (!is_whole && inputs[i].rank() > rank) return std::nullopt;
  }
  return call;
}

Tensor TokenFlow::any_by_token(const Tensor& flags, int64_t axis) const {
  Ints others = axis_range(1, flags.rank());
  others.erase(axis - 1);
  return expand(others.empty() ? flags : any(flags, others), {batch_, length_});
}

// The masks may broadcast to a matrix for each head, which the reductions never store.
TokenFlow::Sight TokenFlow::sight_of(const Node& attention, const NewValues& values) const {
  Tensors inputs{0.0F};
  for (const ValueId id : std::span(attention.inputs).subspan(kFirstScoreInput))
    inputs.push_back(values[id]);
  const auto& [dtype, shape] = graph_.values[attention.outputs[0]].type;
  const int64_t keys = std::ssize(shape) - 1;
  const DType compute = compute_type(dtype);
  const ProgramPtr& score = attention.attrs.get<ProgramPtr>("score");
  const Tensor top = reduce(inputs, {.kind = Reduction::max,
                                     .axes = {keys},
                                     .keepdim = true,
                                     .compute = compute,
                                     .dtype = compute,
                                     .load = score})[0];
  inputs.push_back(top);
  const int count = score->input_count();
  const Expr bias = (*score)(input_exprs(count));
  const Expr is_hidden = scalar::lt(bias, scalar::maximum(Expr::input(count), 0) - kHidingGap);
  const Tensor seen = reduce(inputs, {.kind = Reduction::max,
                                      .axes = axis_range(1, keys),
                                      .compute = compute,
                                      .dtype = DType::boolean,
                                      .load = make_program("sees", count + 1, 1 - is_hidden)})[0];
  Tensor is_blind = lt(top, kBlindScore);
  if (!axes_[attention.inputs[0]]) is_blind = any(is_blind, {keys - 1}, /*keepdim=*/true);
  return {.seen = expand(seen, {batch_, length_}), .is_blind = any_by_token(is_blind, keys - 1)};
}

Tensor TokenFlow::seen_tokens(const NewValues& values) const {
  Tensor seen = false;
  for (const Node* node : attentions_) seen = logical_or(seen, sight_of(*node, values).seen);
  return seen;
}

Tensor TokenFlow::needed_tokens(const NewValues& values) const {
  Tensor needed = false;
  Tensor is_blind = false;
  for (const Node* node : attentions_) {
    const Sight sight = sight_of(*node, values);
    needed = logical_or(needed, sight.seen);
    is_blind = logical_or(is_blind, sight.is_blind);
  }
  for (const Node* node : slices_) {
    const int64_t axis = *axes_[node->inputs[0]];
    const Tensor taken = repeated(true, {batch_, shape_of(node->outputs[0])[axis]}, DType::boolean);
    needed = insert(needed, taken, {0, node->attrs.get<Shape>("starts")[axis]}, {1, 1});
  }
  for (const auto& [ids, keeps, compute, axis] : maskings_) {
    Tensors inputs;
    for (const ValueId id : ids) inputs.push_back(follows_partial_[id] ? Tensor(0) : values[id]);
    const Tensor kept = elementwise(keeps, inputs, compute, DType::boolean);
    needed = logical_or(needed, any_by_token(kept, axis));
  }
  // A blind query that is needed needs its whole text. So does one with no other row to stand in.
  const Tensor is_whole = logical_or(any(logical_and(needed, is_blind), {1}, /*keepdim=*/true),
                                     logical_not(any(needed, {1}, /*keepdim=*/true)));
  return logical_or(needed, is_whole);
}

}  // namespace upslope
