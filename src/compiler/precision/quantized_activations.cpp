#include "compiler/precision/quantized_activations.h"

#include <algorithm>
#include <map>

#include "ops/conv/pool.h"
#include "ops/conv/resample.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/movement.h"
#include "ops/movement/views.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// The inputs whose elements the node only copies or selects from: none, unless it commutes with
// every increasing function.
std::span<const ValueId> moved_inputs(const Node& node) {
  if (node.op == &kConcatOp || node.op == &kInsertOp) return node.inputs;
  const bool is_max_pool = node.op == &kPoolOp && node.attrs.get<std::string>("kind") == "max";
  const bool takes_nearest =  // it has no weights
      node.op == &kResampleOp && node.inputs.size() == 1 + node.attrs.integers("axes").size();
  const bool moves_first =
      node.op->view != nullptr || node.op == &kGatherOp || is_max_pool || takes_nearest;
  return std::span(node.inputs).first(moves_first ? 1 : 0);
}

// For each value, whether all its readers dequantize it, or move it to readers that do.
std::vector<bool> find_only_dequantized(const Graph& graph) {
  std::vector<bool> is_marked(graph.values.size(), true);
  for (const GraphOutput& output : graph.outputs) is_marked[output.value] = false;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const bool passes =
        dequantizes(*node) || (moved_inputs(*node).size() == 1 && is_marked[node->outputs[0]]);
    for (size_t i = passes ? 1 : 0; i < node->inputs.size(); ++i)
      is_marked[node->inputs[i]] = false;
  }
  return is_marked;
}

// An int8 activation that is only ever dequantized becomes uint8 at no cost, by adding 128 to the
// zero point where it is made and where it is read.
Graph make_activations_unsigned(const Graph& graph) {
  const std::vector<bool> is_only_dequantized = find_only_dequantized(graph);
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    const Tensors inputs = values.of(node.inputs);
    const auto shifted_zero_point = [&] { return cast(inputs[kZeroPoint], DType::float32) + 128; };
    if (!inputs.empty() && inputs[kData].dtype() != graph.values[node.inputs[kData]].type.dtype) {
      if (!dequantizes(node)) return call(*node.op, inputs, node.attrs);
      return Tensors{dequantize(inputs[kData], inputs[kScale], shifted_zero_point(),
                                node.attrs.get<DType>("dtype"))};
    }
    if (!quantizes(node) || node.attrs.get<DType>("dtype") != DType::int8 ||
        !is_only_dequantized[node.outputs[0]])
      return std::nullopt;
    return Tensors{quantize(inputs[kData], inputs[kScale], shifted_zero_point(), DType::uint8)};
  });
}

// A value as a function of each element of one 8-bit tensor.
struct ByteFunction {
  ValueId source;
  Expr formula;  // of input 0
  size_t instructions;
};

// One quantize node, whose inputs are all constant numbers but the first.
struct QuantizeTarget {
  const Node& node;
  std::vector<Expr> parameters;
  std::map<ValueId, Tensor> results;  // the values that have been quantized so
};

class QuantizeHoister {
 public:
  explicit QuantizeHoister(const Graph& graph)
      : graph_(graph),
        uses_(graph),
        functions_(graph.values.size()),
        is_cheap_(graph.values.size()) {
    for (const Node& node : graph.nodes) {
      if (node.outputs.size() != 1) continue;
      const ValueId id = node.outputs[0];
      functions_[id] = function_of(node);
      const std::span<const ValueId> moved = moved_inputs(node);
      is_cheap_[id] =
          functions_[id] || (!moved.empty() && std::ranges::all_of(moved, [&](ValueId x) {
            return is_cheap_[x] || is_number(x);
          }));
    }
  }

  std::optional<Tensors> replace(const Node& node, const NewValues& values) const {
    if (!quantizes_to_bytes(node)) return std::nullopt;
    QuantizeTarget target{.node = node};
    for (const ValueId id : std::span(node.inputs).subspan(1))
      target.parameters.emplace_back(*number_in(id));
    return Tensors{quantized(node.inputs[kData], target, values, 0)};
  }

 private:
  // Leaves room in a program for one more quantize node.
  static constexpr size_t kMaxInstructions = Program::kMaxInstructions - 32;
  static constexpr int kMaxDepth = 16;

  const TensorType& type_of(ValueId id) const { return graph_.values[id].type; }
  std::optional<double> number_in(ValueId id) const { return scalar_in(graph_.values[id], 0); }
  // Such as the value that pads an image.
  bool is_number(ValueId id) const {
    const Node* producer = uses_.producer(id);
    return producer != nullptr && producer->op == &kExpandOp &&
           graph_.values[producer->inputs[0]].constant.defined();
  }

  bool quantizes_to_bytes(const Node& node) const {
    return quantizes(node) && is_8_bit(type_of(node.outputs[0]).dtype) &&
           type_of(node.inputs[kData]).dtype == DType::float32 &&
           std::ranges::all_of(std::span(node.inputs).subspan(1),
                               [&](ValueId id) { return number_in(id).has_value(); }) &&
           number_in(node.inputs[kScale]) > 0;
  }

  // Whether only elementwise nodes need the dequantized value, so that it may never be stored.
  bool stays_elementwise(ValueId bytes) const {
    const auto is_elementwise = [](const Node* node) {
      return node != nullptr && node->op == &kElementwiseOp;
    };
    return std::ranges::all_of(uses_.readers(bytes), [&](const Node* reader) {
      return is_elementwise(reader) &&
             std::ranges::all_of(uses_.readers(reader->outputs[0]), is_elementwise);
    });
  }

  bool forks(ValueId bytes) const {
    const Node* reader = uses_.sole_reader(bytes);
    return reader == nullptr || uses_.sole_reader(reader->outputs[0]) == nullptr;
  }

  // A function starts at a dequantize node, and runs through nodes that give float32 or quantize.
  std::optional<ByteFunction> function_of(const Node& node) const {
    if (node.op != &kElementwiseOp || node.attrs.get<DType>("compute") != DType::float32)
      return std::nullopt;
    const TensorType& type = type_of(node.outputs[0]);
    const bool is_quantized = quantizes_to_bytes(node);
    if (is_quantized ? !stays_elementwise(node.outputs[0]) : type.dtype != DType::float32)
      return std::nullopt;
    const Program& program = *node.attrs.get<ProgramPtr>("program");
    std::optional<ValueId> source;
    std::vector<Expr> operands;
    for (const ValueId id : node.inputs) {
      if (const auto number = scalar_in(graph_.values[id], type.rank())) {
        operands.emplace_back(*number);
        continue;
      }
      const std::optional<ByteFunction>& function = functions_[id];
      const bool starts = !function && dequantizes(node) && is_8_bit(type_of(id).dtype);
      const ValueId own_source = function ? function->source : id;
      if (!(function || starts) || source.value_or(own_source) != own_source) return std::nullopt;
      source = own_source;
      operands.push_back(function ? function->formula : Expr::input(0));
    }
    if (!source || type_of(*source).shape != type.shape) return std::nullopt;
    // The operands' instructions may be shared, so this count is an upper bound.
    size_t instructions = program.instructions().size() + (is_quantized ? 3 : 0);
    for (const ValueId id : node.inputs)
      instructions += functions_[id] ? functions_[id]->instructions : 0;
    if (instructions > kMaxInstructions) return std::nullopt;
    Expr formula = program(operands);
    // Storing a byte would turn NaN into 0.
    if (is_quantized) formula = scalar::where(scalar::eq(formula, formula), formula, 0);
    instructions = make_program("", 1, formula)->instructions().size();
    // A long chain is cut where it has 8 bits. The best place is before it forks, as in a SiLU.
    if (is_quantized && instructions > kMaxInstructions / (forks(node.outputs[0]) ? 4 : 2))
      return std::nullopt;
    return ByteFunction{.source = *source, .formula = formula, .instructions = instructions};
  }

  // Whether the value is dequantized from just what the target would make of it.
  const Node* inverse_of(ValueId id, const Node& target) const {
    const Node* source = dequantizer_of(uses_, id);
    const auto is_same = [&](size_t input) {
      return number_in(source->inputs[input]) == number_in(target.inputs[input]);
    };
    return source != nullptr && is_same(kScale) && is_same(kZeroPoint) &&
                   type_of(source->inputs[kData]).dtype == type_of(target.outputs[0]).dtype
               ? source
               : nullptr;
  }

  // It pays if that takes a table at most. Otherwise it must not add work: no other node needs the
  // floats, and the node drops none of them.
  bool can_hoist_above(const Node& node) const {
    const ValueId id = node.outputs[0];
    if (moved_inputs(node).empty()) return false;
    return is_cheap_[id] || is_number(id) ||
           (node.op == &kConcatOp && uses_.sole_reader(id) != nullptr);
  }

  Tensor quantized(ValueId id, QuantizeTarget& target, const NewValues& values, int depth) const {
    Tensor& result = target.results[id];
    if (result.defined()) return result;
    const DType dtype = type_of(target.node.outputs[0]).dtype;
    const Node* producer = uses_.producer(id);
    if (const Node* inverse = inverse_of(id, target.node)) {
      result = values[inverse->inputs[kData]];
    } else if (const std::optional<ByteFunction>& function = functions_[id]) {
      std::vector<Expr> operands{function->formula};
      operands.insert(operands.end(), target.parameters.begin(), target.parameters.end());
      result = elementwise(make_program("lookup", 1, (*quantizing_program())(operands)),
                           Tensors{values[function->source]}, DType::float32, dtype);
    } else if (producer != nullptr && depth < kMaxDepth && can_hoist_above(*producer)) {
      Tensors inputs = values.of(producer->inputs);
      for (size_t i = 0; i < moved_inputs(*producer).size(); ++i)
        inputs[i] = quantized(producer->inputs[i], target, values, depth + 1);
      values.builder().set_node_name(producer->name);
      result = call(*producer->op, inputs, producer->attrs)[0];
      values.builder().set_node_name(target.node.name);
    } else {
      Tensors inputs = values.of(target.node.inputs);
      inputs[kData] = values[id];
      result = call(kElementwiseOp, inputs, target.node.attrs)[0];
    }
    return result;
  }

  const Graph& graph_;
  Uses uses_;
  std::vector<std::optional<ByteFunction>> functions_;
  std::vector<bool> is_cheap_;  // whether a value is such a function, or is moved from some
};

}  // namespace

Graph keep_activations_quantized(const Graph& graph) {
  const Graph shifted = make_activations_unsigned(graph);
  const QuantizeHoister hoister(shifted);
  return rewrite(shifted, [&](const Node& node, const NewValues& values) {
    return hoister.replace(node, values);
  });
}

}  // namespace upslope
