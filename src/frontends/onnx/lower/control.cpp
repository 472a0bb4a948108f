// ONNX's If, Loop and Scan, as the `if` and `loop` primitives.
#include "frontends/onnx/lower/lowerings.h"
#include "graph/control_flow.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope::onnx {
namespace {

Tensors as_tensors(std::span<const Operand> operands) {
  Tensors tensors;
  for (const Operand& operand : operands) tensors.push_back(operand.data());
  return tensors;
}

Tensors inputs_between(const Node& node, size_t first, size_t end) {
  Tensors tensors;
  for (size_t index = first; index < end; ++index) tensors.push_back(node.input(index));
  return tensors;
}

Tensors joined(Tensors first, const Tensors& second) {
  first.append(second.begin(), second.end());
  return first;
}

// Splits a body's outputs into the carried values and the slices to stack.
LoopState state_of(std::span<const Operand> outputs, size_t carried) {
  if (outputs.size() < carried) fail("the body has too few outputs");
  return {.carried = as_tensors(outputs.first(carried)),
          .stacked = as_tensors(outputs.subspan(carried))};
}

Outputs lower_if(const Node& node) {
  node.ignore({"then_branch", "else_branch"});
  const Tensor condition = node.scalar_input(0);
  if (!is_traced(condition))
    return node.subgraph(condition.item() != 0 ? "then_branch" : "else_branch");
  return as_outputs(trace_if(
      condition, [&] { return as_tensors(node.subgraph("then_branch")); },
      [&] { return as_tensors(node.subgraph("else_branch")); }));
}

Outputs lower_loop(const Node& node) {
  if (!node.has_input(0) && !node.has_input(1))
    fail("the loop has neither a trip count nor a condition, so it would never end");
  const auto body = [&](const Tensor& iteration, const LoopState& state) {
    const Outputs outputs = node.subgraph(
        "body", as_outputs(joined({iteration, state.condition}, state.carried)), {iteration});
    if (outputs.empty()) fail("the body has no outputs");
    LoopState next = state_of(std::span(outputs).subspan(1), state.carried.size());
    // Without a condition input, ONNX ignores the one that the body returns.
    if (node.has_input(1)) next.condition = outputs[0].data();
    return next;
  };
  const Tensor max_iterations = node.scalar_input(0, INT64_MAX);
  const LoopState start{.condition = node.scalar_input(1, true),
                        .carried = inputs_between(node, 2, node.input_count())};
  const LoopState end = trace_loop(max_iterations, start, body);
  return as_outputs(joined(end.carried, end.stacked));
}

// An entry of an optional list attribute, or 0.
int64_t entry_of(const Node& node, const std::string& list, size_t index) {
  const Ints values = node.integers(list, Ints{});
  return index < values.size() ? values[index] : 0;
}

// `batch_counter` holds the counter of opset 8's loop over the batch, and is empty otherwise.
Tensors scan(const Node& node, const Tensors& start, Tensors sequences,
             const Tensors& batch_counter = {}) {
  for (size_t i = 0; i < sequences.size(); ++i) {
    sequences[i] = movedim(sequences[i], entry_of(node, "scan_input_axes", i), 0);
    if (entry_of(node, node.opset() < 9 ? "directions" : "scan_input_directions", i) != 0)
      sequences[i] = flip(sequences[i], 0);
  }
  const auto body = [&](const Tensor& iteration, const LoopState& state) {
    Tensors inputs = state.carried;
    for (const Tensor& sequence : sequences) inputs.push_back(index_select(sequence, 0, iteration));
    return state_of(node.subgraph("body", as_outputs(inputs), joined(batch_counter, {iteration})),
                    start.size());
  };
  LoopState end = trace_counted_loop(sequences[0].dim(0), start, body);
  node.ignore({"scan_output_directions", "scan_output_axes"});
  for (size_t i = 0; i < end.stacked.size(); ++i) {
    if (entry_of(node, "scan_output_directions", i) != 0) end.stacked[i] = flip(end.stacked[i], 0);
    end.stacked[i] = movedim(end.stacked[i], 0, entry_of(node, "scan_output_axes", i));
  }
  return joined(end.carried, end.stacked);
}

// In opset 8 the first input is the sequences' lengths, and all the others have a batch axis.
Outputs lower_scan(const Node& node) {
  const size_t first = node.opset() < 9 ? 1 : 0;
  const auto scanned = static_cast<size_t>(node.integer("num_scan_inputs"));
  if (scanned == 0 || scanned > node.input_count() || scanned + first > node.input_count())
    fail("num_scan_inputs is out of range");
  const Tensors start = inputs_between(node, first, node.input_count() - scanned);
  const Tensors sequences = inputs_between(node, node.input_count() - scanned, node.input_count());
  if (first == 0) return as_outputs(scan(node, start, sequences));
  if (node.has_input(0)) fail("sequence_lens is not supported");
  const auto scan_sample = [&](const Tensor& sample, const LoopState&) {
    const auto picked = [&](Tensors batches) {
      for (Tensor& batch : batches) batch = index_select(batch, 0, sample);
      return batches;
    };
    return LoopState{.stacked = scan(node, picked(start), picked(sequences), {sample})};
  };
  return as_outputs(trace_counted_loop(sequences[0].dim(0), {}, scan_sample).stacked);
}

}  // namespace

void add_control_lowerings(Lowerings& table) {
  table["If"] = lower_if;
  table["Loop"] = lower_loop;
  table["Scan"] = lower_scan;
}

}  // namespace upslope::onnx
