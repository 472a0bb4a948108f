// ONNX's If, Loop, Scan and SequenceMap, as the `if` and `loop` primitives.
#include "ops/control.h"

#include <algorithm>

#include "frontends/onnx/lower/chooser.h"
#include "frontends/onnx/lower/lowerings.h"
#include "frontends/onnx/lower/operand_lists.h"
#include "frontends/onnx/lower/sequence.h"
#include "graph/control_flow.h"
#include "ops/creation.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope::onnx {
namespace {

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
  for (const Operand& slice : outputs.subspan(carried)) {
    if (!slice.tensor.defined()) fail("only tensors can be stacked, not {}", kind_of(slice));
  }
  return {.carried = as_tensors(outputs.first(carried)),
          .stacked = as_tensors(outputs.subspan(carried))};
}

Outputs lower_both_branches(const Node& node, const Tensor& condition) {
  const auto branch = [&](const std::string& name) {
    const Outputs outputs = node.subgraph(name);
    return node.iterations().empty() ? outputs : with_packed_sequences(outputs);
  };
  Outputs pattern;
  const Tensors outputs = trace_if(
      condition, [&] { return as_tensors(pattern = branch("then_branch")); },
      [&] {
        const Outputs others = branch("else_branch");
        widen_to_fit(pattern, others);
        return as_tensors(others);
      });
  return arranged_like(pattern, outputs);
}

// If the branches differ in rank, or one does not fit the sizes at hand, the graph gets only one of
// them, and a check of the condition.
Outputs lower_if(const Node& node) {
  node.ignore({"then_branch", "else_branch"});
  const auto branch = [&](bool holds) {
    return node.subgraph(holds ? "then_branch" : "else_branch");
  };
  const Tensor condition = node.scalar_input(0);
  if (!is_traced(condition)) return branch(condition.item() != 0);

  Chooser& chooser = node.chooser();
  const auto& hints = node.operand(0).hints;
  const Question question =
      chooser.ask(hints.size() == 1 ? hints[0] : std::nullopt, /*guess=*/true);
  const size_t guesses = chooser.guesses().size();
  std::string obstacle;
  try {
    return lower_both_branches(node, condition);
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    obstacle = error.what();
  }
  chooser.keep_first(guesses);
  return branch(
      chooser.choose(question, cast(condition, DType::boolean),
                     "these inputs take a branch that the compiled model lacks: " + obstacle));
}

// Takes the iteration's number, the condition and the carried values, and gives the last two and
// the slices to stack.
using OperandBody = FunctionRef<Outputs(const Outputs&)>;

// Thrown when the first iteration gives a value another kind or rank than it started with.
class ChangesForm : public Error {
 public:
  using Error::Error;
};

void check_same_form(std::span<const Operand> before, std::span<const Operand> after) {
  const auto form_of = [](const Operand& x) {
    return x.tensor.defined() ? fmt::format("a tensor of rank {}", x.tensor.rank()) : kind_of(x);
  };
  for (size_t i = 0; i < before.size(); ++i) {
    if (form_of(before[i]) == form_of(after[i])) continue;
    throw ChangesForm(fmt::format(
        "a value that keeps changing its rank in a loop is not supported: {} becomes {}",
        form_of(before[i]), form_of(after[i])));
  }
}

Outputs checked_results(const Outputs& outputs, size_t carried) {
  if (outputs.size() <= carried || !outputs[0].tensor.defined())
    fail("the body must give a condition and {} carried value(s)", carried);
  return with_packed_sequences(outputs);
}

// Returns the carried values and the stacks.
Outputs loop_over(const Tensor& max_iterations, const Tensor& condition,
                  std::span<const Operand> first, OperandBody body) {
  Outputs pattern = with_packed_sequences(first);
  const Tensors start = as_tensors(pattern);
  bool has_widened = false;
  const auto iterate = [&](const Tensor& iteration, const LoopState& state) {
    Outputs inputs = arranged_like(pattern, state.carried);
    inputs.insert(inputs.begin(), {{iteration}, {state.condition}});
    const Outputs outputs = checked_results(body(inputs), pattern.size());
    const auto carried = std::span(outputs).subspan(1, pattern.size());
    check_same_form(pattern, carried);
    has_widened = widen_to_fit(pattern, carried) || has_widened;
    LoopState next = state_of(std::span(outputs).subspan(1), pattern.size());
    next.condition = outputs[0].data();
    return next;
  };
  LoopState end;
  do {
    has_widened = false;
    end = trace_loop(max_iterations,
                     {.condition = condition, .carried = as_tensors(arranged_like(pattern, start))},
                     iterate);
  } while (has_widened);
  return arranged_like(pattern, joined(end.carried, end.stacked));
}

// The same for a loop that runs at least once, with its first iteration in front of it.
Outputs loop_after_first(const Tensor& max_iterations, std::span<const Operand> start,
                         OperandBody body) {
  Outputs inputs{{size_tensor(0)}, {true}};
  inputs.insert(inputs.end(), start.begin(), start.end());
  const Outputs first = checked_results(body(inputs), start.size());
  Outputs outputs = loop_over(max_iterations - 1, first[0].data(),
                              std::span(first).subspan(1, start.size()), [&](Outputs later) {
                                later[0].tensor = later[0].tensor + 1;
                                return body(later);
                              });
  const Tensors slices = state_of(std::span(first).subspan(1), start.size()).stacked;
  for (size_t i = 0; i < slices.size(); ++i) {
    Tensor& stack = outputs[start.size() + i].tensor;
    stack = cat({unsqueeze(slices[i], 0), stack});
  }
  return outputs;
}

// As in ONNX Runtime, the body's condition ends the loop even if the node has no such input.
Outputs lower_loop(const Node& node) {
  const auto body = [&](const Outputs& inputs) {
    Outputs outputs = node.subgraph("body", inputs, {inputs[0].tensor});
    if (node.has_input(1) || outputs.empty() || !outputs[0].tensor.defined()) return outputs;
    if (outputs[0].tensor.shared_impl() == inputs[1].tensor.shared_impl()) outputs[0] = {true};
    if (!node.has_input(0) && is_traced(inputs[0].tensor) && !is_traced(outputs[0].tensor) &&
        outputs[0].data().item() != 0)
      fail("the loop has no trip count, and its condition is always true, so it would never end");
    return outputs;
  };
  const Tensor max_iterations = node.scalar_input(0, INT64_MAX);
  const Tensor condition = node.scalar_input(1, true);
  const auto start = node.operands().subspan(std::min<size_t>(2, node.input_count()));
  Chooser& chooser = node.chooser();
  const Question question = chooser.ask({}, /*guess=*/true);
  const size_t guesses = chooser.guesses().size();
  try {
    return loop_over(max_iterations, condition, start, body);
  } catch (const ChangesForm& error) {
    // A sum often starts as a scalar, and a state as an empty optional.
    chooser.keep_first(guesses);
    const Tensor runs = logical_and(gt(max_iterations, 0), condition);
    if (is_traced(runs) ? chooser.choose(question, runs, error.what()) : runs.item() != 0)
      return loop_after_first(max_iterations, start, body);
    return {start.begin(), start.end()};
  }
}

// The body's results for the items at one position.
Outputs map_items(const Node& node, FunctionRef<Operand(const Sequence&)> item_of,
                  const Tensors& counters) {
  Outputs inputs;
  for (const Operand& operand : node.operands())
    inputs.push_back(operand.sequence ? item_of(*operand.sequence) : operand);
  Outputs results = node.subgraph("body", inputs, counters);
  if (results.size() != node.output_count() ||
      !std::ranges::all_of(results, &Tensor::defined, &Operand::tensor))
    fail("the body must give a tensor for each of the {} output(s)", node.output_count());
  return results;
}

Outputs lower_sequence_map(const Node& node) {
  if (node.input_count() == 0) fail("input 0 is missing");
  const Dim length = sequence_in(node.operands()[0]).length();
  bool is_listed = true;
  for (const Operand& operand : node.operands()) {
    if (!operand.sequence) continue;
    check(eq(size_tensor(operand.sequence->length()), size_tensor(length)),
          "the sequences differ in length");
    is_listed = is_listed && operand.sequence->items;
  }
  node.ignore({"body"});
  if (is_listed) {
    std::vector<Outputs> lists(node.output_count());
    for (int64_t i = 0; i < length.number(); ++i) {
      const Outputs results =
          map_items(node, [&](const Sequence& sequence) { return (*sequence.items)[i]; }, {});
      for (size_t k = 0; k < lists.size(); ++k) lists[k].push_back(results[k]);
    }
    Outputs outputs;
    for (const Outputs& items : lists)
      outputs.push_back(
          sequence_operand(items.empty() ? DType::float32 : items[0].data().dtype(), items));
    return outputs;
  }
  const auto results_at = [&](const Tensor& position) {
    return map_items(
        node, [&](const Sequence& sequence) { return Operand{item_at(pack(sequence), position)}; },
        {position});
  };
  // The body is first traced only for the types of its results.
  Outputs empty;
  const auto note_types = [&](const Tensor& iteration, const LoopState&) {
    for (const Operand& result : results_at(iteration))
      empty.push_back(sequence_operand(result.data().dtype(), {}));
    return LoopState();
  };
  trace_loop(size_tensor(length), {}, note_types);
  return loop_over(size_tensor(length), true, empty, [&](const Outputs& inputs) {
    Outputs outputs{{true}};
    for (const Operand& result : results_at(inputs[0].tensor)) {
      const Sequence& so_far = *inputs[1 + outputs.size()].sequence;
      outputs.push_back(sequence_operand(
          concatenated(pack(so_far), pack(*sequence_operand(so_far.dtype, {result}).sequence))));
    }
    return outputs;
  });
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
  table["SequenceMap"] = lower_sequence_map;
}

}  // namespace upslope::onnx
