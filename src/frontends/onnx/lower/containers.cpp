// The operators on sequences and optionals. SequenceMap is with the loops.
#include <algorithm>

#include "frontends/onnx/lower/chooser.h"
#include "frontends/onnx/lower/lowerings.h"
#include "frontends/onnx/lower/sequence.h"
#include "graph/builder.h"
#include "ops/control.h"
#include "ops/creation.h"
#include "ops/movement/movement.h"
#include "ops/movement/rearrange.h"
#include "ops/movement/views.h"
#include "ops/reduce/sequences.h"
#include "upslope/ops.h"

namespace upslope::onnx {
namespace {

// Each item of a list is a node, so a longer sequence is only packed.
constexpr int64_t kMaxListedItems = 1024;

const Operand& first_operand(const Node& node) {
  if (node.input_count() == 0) fail("input 0 is missing");
  return node.operands()[0];
}

// Input `index` as a place in the list, if both are known now. `spare` places lie after the end.
std::optional<int64_t> listed_position(const Node& node, const Sequence& sequence, size_t index,
                                       int64_t spare) {
  if (!sequence.items || (node.has_input(index) && is_traced(node.input(index))))
    return std::nullopt;
  const int64_t length = std::ssize(*sequence.items);
  const int64_t position =
      node.has_input(index)
          ? static_cast<int64_t>(std::clamp(node.input(index).item(), -0x1p62, 0x1p62))
          : length + spare - 1;
  if (position < -length || position >= length + spare)
    fail("position {} is outside a sequence of {} item(s)", position, length);
  return position < 0 ? position + length : position;
}

Tensor position_input(const Node& node, size_t index, const Tensor& fallback = {}) {
  return cast(node.scalar_input(index, fallback), DType::int64);
}

Outputs lower_sequence_at(const Node& node) {
  const Sequence& sequence = sequence_in(first_operand(node));
  const Tensor position = position_input(node, 1);
  if (const auto place = listed_position(node, sequence, 1, 0)) return {(*sequence.items)[*place]};
  return {{item_at(pack(sequence), position)}};
}

Outputs lower_sequence_insert(const Node& node) {
  const Sequence& sequence = sequence_in(first_operand(node));
  if (const auto place = listed_position(node, sequence, 2, 1)) {
    Outputs items = *sequence.items;
    items.insert(items.begin() + *place, node.operand(1));
    return {sequence_operand(sequence.dtype, std::move(items))};
  }
  const PackedSequence item = pack(*sequence_operand(sequence.dtype, {node.operand(1)}).sequence);
  if (!node.has_input(2)) return {sequence_operand(concatenated(pack(sequence), item))};
  const auto [before, after] = cut(pack(sequence), position_input(node, 2), 0);
  return {sequence_operand(concatenated(concatenated(before, item), after))};
}

Outputs lower_sequence_erase(const Node& node) {
  const Sequence& sequence = sequence_in(first_operand(node));
  if (const auto place = listed_position(node, sequence, 1, 0)) {
    Outputs items = *sequence.items;
    items.erase(items.begin() + *place);
    return {sequence_operand(sequence.dtype, std::move(items))};
  }
  const auto [before, after] = cut(pack(sequence), position_input(node, 1, -1), 1);
  return {sequence_operand(concatenated(before, after))};
}

// Gives both forms if it can, since a loop may pick from the pieces by its counter. The nodes of a
// form that nothing reads are dropped.
Operand with_pieces(const PackedSequence& packed, FunctionRef<std::vector<Tensor>()> pieces) {
  Sequence sequence{.dtype = packed.values.dtype(), .packed = packed};
  if (packed.length().is_number() && packed.length().number() <= kMaxListedItems)
    sequence.items = packed.length() == 0 ? Outputs() : as_outputs(pieces());
  return {.sequence = std::make_shared<Sequence>(std::move(sequence))};
}

// The number in a list that repeats one constant, as ConstantOfShape makes.
std::optional<Dim> repeated_value(const Tensor& list) {
  if (!is_traced(list)) return std::nullopt;
  GraphBuilder& builder = GraphBuilder::current();
  const std::vector<ValueId> outputs{builder.value_of(list)};
  const Graph& graph = builder.graph();
  const auto producer = std::ranges::find(graph.nodes, outputs, &upslope::Node::outputs);
  if (producer == graph.nodes.end() || producer->op != &kExpandOp) return std::nullopt;
  const Operand source{graph.values[producer->inputs[0]].constant};
  if (!source.tensor.defined() || source.tensor.numel() != 1 || !source.is_known_sizes())
    return std::nullopt;
  return source.sizes()[0];
}

Outputs split_into_slices(const Tensor& x, int64_t axis) {
  return {with_pieces(unbind_packed(x, axis), [&] { return unbind(x, axis); })};
}

// PyTorch's unbind gives a length of 1, and counts on ONNX Runtime to heed keepdims even so.
bool is_length_one(const Node& node, bool keeps_axis) {
  const Tensor length = node.input(1);
  if (length.rank() > 0 || (is_traced(length) && keeps_axis)) return false;
  if (!is_traced(length)) return length.item() == 1;
  Chooser& chooser = node.chooser();
  return chooser.choose(chooser.ask({}, /*guess=*/true), eq(length, 1),
                        "the compiled model lacks pieces of this length");
}

Outputs lower_split_to_sequence(const Node& node) {
  const Tensor x = node.input(0);
  const int64_t axis = node.axis(0, x.rank());
  const bool keeps_axis = node.flag("keepdims", true);
  if (!node.has_input(1) || is_length_one(node, keeps_axis))
    return split_into_slices(keeps_axis ? unsqueeze(x, axis + 1) : x, axis);
  if (const std::optional<Dim> length = repeated_value(node.input(1));
      length && node.input(1).rank() == 1)
    return split_into_slices(split_axis(x, axis, {node.input(1).dim(0), max(*length, 0)}), axis);
  if (node.input(1).rank() > 0) {
    const Tensor lengths = cast(flatten(node.input(1)), DType::int64);
    return {with_pieces(split_packed(x, axis, lengths), [&] {
      return node.is_known(1) ? split(x, node.sizes_input(1), axis)
                              : split_by_data(x, lengths, axis);
    })};
  }
  check(gt(node.input(1), 0), "the length of the pieces must be positive");
  const Dim length = node.count_input(1);
  const Dim count = ceil_div(x.dim(axis), length);
  const Tensor lengths =
      minimum(size_tensor(x.dim(axis)) - arange(count) * size_tensor(length), size_tensor(length));
  return {with_pieces(split_packed(x, axis, lengths), [&] {
    Shape sizes(count.number(), length);
    sizes.back() = x.dim(axis) - length * (count - 1);
    return split(x, sizes, axis);
  })};
}

Tensor lower_concat_from_sequence(const Node& node) {
  const Sequence& sequence = sequence_in(first_operand(node));
  const int64_t axis = node.integer("axis");
  const bool stacks = node.flag("new_axis");
  if (!sequence.items) return (stacks ? stack_packed : cat_packed)(*sequence.packed, axis);
  if (sequence.items->empty()) fail("the sequence is empty");
  std::vector<Tensor> parts;
  for (const Operand& item : *sequence.items) parts.push_back(item.data());
  return (stacks ? stack : cat)(parts, axis);
}

bool holds_value(const Node& node) {
  return node.has_input(0) || (node.input_count() > 0 && node.operands()[0].sequence);
}

}  // namespace

void add_container_lowerings(Lowerings& table) {
  table["ConcatFromSequence"] = one_output(lower_concat_from_sequence);
  table["Optional"] = [](const Node& node) {
    node.ignore({"type"});
    return Outputs{holds_value(node) ? first_operand(node) : Operand{.is_absent = true}};
  };
  table["OptionalGetElement"] = [](const Node& node) {
    if (!holds_value(node)) fail("the optional holds nothing");
    return Outputs{first_operand(node)};
  };
  table["OptionalHasElement"] = one_output([](const Node& node) {
    return cast(size_tensor(holds_value(node) ? 1 : 0), DType::boolean);
  });
  table["SequenceAt"] = lower_sequence_at;
  table["SequenceConstruct"] = [](const Node& node) {
    return Outputs{
        sequence_operand(node.input(0).dtype(), {node.operands().begin(), node.operands().end()})};
  };
  table["SequenceEmpty"] = [](const Node& node) {
    return Outputs{sequence_operand(node.dtype("dtype", DType::float32), {})};
  };
  table["SequenceErase"] = lower_sequence_erase;
  table["SequenceInsert"] = lower_sequence_insert;
  table["SequenceLength"] = [](const Node& node) {
    return Outputs{sizes_operand({sequence_in(first_operand(node)).length()}, {})};
  };
  table["SplitToSequence"] = lower_split_to_sequence;
}

bool takes_container(const std::string& op, size_t input) {
  if (op == "Loop") return input >= 2;
  return op == "SequenceMap" ||
         (input == 0 &&
          (op == "ConcatFromSequence" || op.starts_with("Sequence") || op.starts_with("Optional")));
}

}  // namespace upslope::onnx
