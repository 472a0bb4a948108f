#include <algorithm>

#include "compiler/traced/lifetimes.h"
#include "compiler/traced/passes.h"
#include "ops/elementwise/elementwise.h"
#include "ops/reduce/reduce.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// The same program for floating 0s and 1s. Null if it does more than logic.
ProgramPtr as_floating_logic(const Program& program) {
  using enum ScalarOp;
  std::vector<Instruction> code = program.instructions();
  for (auto& [op, operands, number] : code) {
    if (op == bitwise_and) {
      op = mul;
    } else if (op == bitwise_or) {
      op = maximum;
    } else if (op == bitwise_xor) {
      op = ne;
    } else if (op == constant ? number != 0 && number != 1 : op != input && (op < eq || op > le)) {
      return nullptr;
    }
  }
  return std::make_shared<Program>(program.input_count(), program.name(), std::move(code));
}

Tensors unpack(Tensors inputs, ReduceOptions options, const Shape& shape) {
  static const auto join = make_program<2>("logsumexp", [](const Expr& peak, const Expr& excess) {
    return peak + scalar::log1p(excess);
  });
  const DType compute = options.compute;
  const DType dtype = options.dtype;
  const bool joins = options.kind == Reduction::logsumexp;
  const ProgramPtr finish = std::exchange(options.finish, nullptr);
  if (options.load)
    inputs = {elementwise(std::exchange(options.load, nullptr), inputs, compute, compute)};
  options.axes = wrap_axes("reduce", options.axes, inputs[0].rank());
  options.keepdim = true;
  if (joins) options.kind = Reduction::exp_sum;
  if (joins || finish) options.dtype = compute;
  const auto is_single = [&](int64_t axis) { return inputs[0].dim(axis) == 1; };
  const bool is_copy =
      options.kind == Reduction::sum && std::ranges::all_of(options.axes, is_single);
  Tensors results = is_copy
                        ? Tensors{elementwise(identity_program(), inputs, compute, options.dtype)}
                        : reduce(inputs, options);
  if (joins) results = {elementwise(join, results, compute, finish ? compute : dtype)};
  if (finish) results = {elementwise(finish, results, compute, dtype)};
  for (Tensor& result : results) {
    if (result.shape() != shape) result = reshape(result, shape);
  }
  return results;
}

class Unpacker {
 public:
  explicit Unpacker(const Graph& graph)
      : graph_(graph), uses_(graph), made_in_(graph.values.size()) {}

  std::optional<Tensors> replace(const Node& node, const NewValues& values) {
    if (!is_elementwise(node) && node.op != &kReduceOp) return std::nullopt;
    const TensorType& type = graph_.values[node.outputs[0]].type;
    const DType compute = node.attrs.get<DType>("compute");
    const std::optional<DType> floating = is_floating(compute) ? compute : type_of_flags(node);
    if (!floating) return std::nullopt;
    if (node.op == &kReduceOp) {
      ReduceOptions options = reduce_options(node.attrs);
      if (finds_position(options.kind) ||
          (*floating != compute && !can_count_in_floats(node, options)))
        return std::nullopt;
      options.compute = *floating;
      if (type.dtype == DType::boolean) made_in_[node.outputs[0]] = floating;
      return unpack(values.of(node.inputs), options, type.shape);
    }
    if (type.dtype != DType::boolean) return std::nullopt;
    const ProgramPtr program =
        *floating == compute ? nullptr : as_floating_logic(*node.attrs.get<ProgramPtr>("program"));
    if (*floating == compute || program) made_in_[node.outputs[0]] = floating;
    if (!program) return std::nullopt;
    return Tensors{elementwise(program, values.of(node.inputs), *floating, type.dtype)};
  }

 private:
  // The floating type in which one of the node's inputs is computed, if all of them are bool.
  std::optional<DType> type_of_flags(const Node& node) const {
    std::optional<DType> found;
    for (const ValueId id : node.inputs) {
      if (graph_.values[id].type.dtype != DType::boolean) return std::nullopt;
      if (!found) found = made_in_[id];
    }
    return found;
  }

  // Whether counting in floating point is exact, or the count is only read as such a number anyway.
  bool can_count_in_floats(const Node& node, const ReduceOptions& options) const {
    if (options.kind != Reduction::sum || options.load || options.finish) return false;
    const Shape& shape = graph_.values[node.inputs[0]].type.shape;
    Dim count = 1;
    for (const int64_t axis : wrap_axes("reduce", options.axes, std::ssize(shape)))
      count = count * shape[axis];
    const auto reads_floats = [&](const Node* reader) {
      return reader != nullptr && is_elementwise(*reader) &&
             reader->attrs.get<DType>("compute") == *made_in_[node.inputs[0]];
    };
    return options.dtype == DType::boolean || surely_less(count, 1 << 24) ||
           std::ranges::all_of(uses_.readers(node.outputs[0]), reads_floats);
  }

  const Graph& graph_;
  Uses uses_;
  std::vector<std::optional<DType>> made_in_;  // for each bool value, its floating compute type
};

}  // namespace

Graph unpack_reductions(const Graph& graph) {
  Unpacker unpacker(graph);
  return rewrite(graph, [&](const Node& node, const NewValues& values) {
    return unpacker.replace(node, values);
  });
}

}  // namespace upslope
