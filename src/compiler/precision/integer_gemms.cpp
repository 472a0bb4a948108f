#include <algorithm>
#include <unordered_map>

#include "compiler/passes.h"
#include "compiler/rewriter.h"
#include "ops/conv/conv.h"
#include "ops/conv/pool.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gemm/matmul.h"
#include "ops/gemm/quantized.h"
#include "ops/movement/views.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

const Node* dequantizer_of(const Uses& uses, ValueId value) {
  const Node* node = uses.producer(value);
  return node != nullptr && runs(*node, dequantizing_program()) ? node : nullptr;
}

bool is_byte(DType dtype) { return dtype == DType::uint8 || dtype == DType::int8; }

bool have_equal_steps(const Graph& graph, const Node& a, const Node& b) {
  return std::ranges::all_of(std::array{1, 2}, [&](size_t index) {
    const auto first = scalar_in(graph.values[a.inputs[index]], 0);
    return first && first == scalar_in(graph.values[b.inputs[index]], 0);
  });
}

// The kernels take unsigned activations. Signed ones that are only ever dequantised move up by 128.
Graph make_unsigned(const Graph& graph) {
  const Uses uses(graph);
  std::vector<bool> has_moved(graph.values.size());
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    const Tensors inputs = values.of(node.inputs);
    const auto moved_zero = [&] { return cast(inputs[2], DType::float32) + 128; };
    if (runs(node, dequantizing_program()) && has_moved[node.inputs[0]])
      return Tensors{
          dequantize(inputs[0], inputs[1], moved_zero(), node.attrs.get<DType>("dtype"))};
    if (!runs(node, quantizing_program()) || node.attrs.get<DType>("dtype") != DType::int8)
      return std::nullopt;
    const ValueId result = node.outputs[0];
    has_moved[result] = std::ranges::all_of(uses.readers(result), [&](const Node* reader) {
      return reader != nullptr && runs(*reader, dequantizing_program()) &&
             reader->inputs[2] != result;
    });
    if (!has_moved[result]) return std::nullopt;
    return Tensors{quantize(inputs[0], inputs[1], moved_zero(), DType::uint8)};
  });
}

// A maximum between equal steps needs no real numbers.
std::optional<Tensors> pool_integers(const Graph& graph, const Uses& uses, const Node& node,
                                     const NewValues& values) {
  const Node* pool = runs(node, quantizing_program()) ? uses.producer(node.inputs[0]) : nullptr;
  if (pool == nullptr || pool->op != &kPoolOp || pool->attrs.get<std::string>("kind") != "max")
    return std::nullopt;
  const Node* source = dequantizer_of(uses, pool->inputs[0]);
  if (source == nullptr || !have_equal_steps(graph, *source, node) ||
      values[node.inputs[1]].item() <= 0 ||
      values[source->inputs[0]].dtype() != node.attrs.get<DType>("dtype"))
    return std::nullopt;
  return call(kPoolOp, Tensors{values[source->inputs[0]]}, pool->attrs);
}

// Each has the output channels first.
struct Weights {
  Tensor values;  // int8
  Tensor scales;
  Tensor zeros;
};

std::optional<Weights> find_weights(const Graph& graph, const Uses& uses, const Node& product) {
  const Node* turn = uses.producer(product.inputs[1]);
  const bool is_transposed =
      turn != nullptr && turn->op == &kPermuteOp && turn->attrs.integers("order") == Ints{1, 0};
  const Node* source = dequantizer_of(uses, is_transposed ? turn->inputs[0] : product.inputs[1]);
  if (source == nullptr) return std::nullopt;
  const Value& stored = graph.values[source->inputs[0]];
  const bool is_matmul = product.op == &kMatmulOp;
  if (!stored.constant.defined() || stored.constant.numel() == 0 || !is_byte(stored.type.dtype) ||
      (is_matmul && stored.type.rank() != 2))
    return std::nullopt;
  const int64_t axis = is_matmul && !is_transposed ? 1 : 0;
  if (stored.constant.numel() / stored.constant.size(axis) > kMaxInt8K) return std::nullopt;
  const TensorType real{DType::float32, stored.type.shape};
  const Tensor scales = by_channel(graph.values[source->inputs[1]], real, axis);
  const Tensor zeros = by_channel(graph.values[source->inputs[2]], real, axis);
  if (!scales.defined() || !zeros.defined()) return std::nullopt;
  const int shift = stored.type.dtype == DType::uint8 ? 128 : 0;
  return Weights{cast(cast(movedim(stored.constant, axis, 0), DType::int16) - shift, DType::int8),
                 scales, zeros - shift};
}

// Folds the casts, and the scales and shifts by channel, that follow a product into it. Returns the
// last of those nodes whose result is float32, if there is one.
const Node* absorb(const Graph& graph, const Uses& uses, const Node& product,
                   QuantizedOperands& operands) {
  const int64_t axis =
      product.op == &kConvOp ? 1 : graph.values[product.outputs[0]].type.rank() - 1;
  const Node* last = nullptr;
  QuantizedOperands tried = operands;
  for (const Node* node = &product;;) {
    const ValueId value = node->outputs[0];
    const TensorType& type = graph.values[value].type;
    if (type.dtype == DType::float32) std::tie(last, operands) = std::pair(node, tried);
    const Node* next = uses.sole_reader(value);
    if (next == nullptr || next->op != &kElementwiseOp ||
        graph.values[next->outputs[0]].type.shape != type.shape)
      return last;
    const std::optional<ScalarOp> op = single_op(*next);
    if (next->attrs.get<ProgramPtr>("program")->is_identity()) {
      // An integer product's result is whole, and only that may pass through int32.
      const DType to = next->attrs.get<DType>("dtype");
      const bool is_whole = type.dtype == DType::float64 && node == &product &&
                            all(eq(tried.scales, 1)).item() != 0 && !is_traced(tried.x_scale) &&
                            tried.x_scale.item() == 1;
      if (to != DType::float32 && (to != DType::int32 || !is_whole)) return last;
    } else {
      if ((op != ScalarOp::add && op != ScalarOp::mul) || !is_floating(type.dtype)) return last;
      const Tensor term = by_channel(graph.values[next->inputs[next->inputs[0] == value ? 1 : 0]],
                                     {DType::float32, type.shape}, axis);
      if (!term.defined()) return last;
      tried.bias = op == ScalarOp::add ? tried.bias + term : tried.bias * term;
      if (op == ScalarOp::mul) tried.scales = tried.scales * term;
    }
    node = next;
  }
}

// The result, and the node whose result it is.
std::pair<const Node*, Tensor> as_integer_product(const Graph& graph, const Uses& uses,
                                                  const Node& node, const NewValues& values) {
  const Node* source =
      node.op == &kConvOp || node.op == &kMatmulOp ? dequantizer_of(uses, node.inputs[0]) : nullptr;
  if (source == nullptr) return {};
  const Tensors input = values.of(source->inputs);
  const std::optional<Weights> weights = find_weights(graph, uses, node);
  if (!weights || !is_traced(input[0]) || !is_byte(input[0].dtype()) ||
      input[1].rank() + input[2].rank() > 0)
    return {};
  const bool is_offset = any(ne(weights->zeros, 0)).item() != 0;
  if (is_offset && node.op == &kConvOp) return {};

  const bool is_signed = input[0].dtype() == DType::int8;
  const auto as_unsigned = [&](const Tensor& x) {
    return is_signed ? quantize(x, 1, 128, DType::uint8) : x;
  };
  QuantizedOperands operands{as_unsigned(input[0]),
                             input[1],
                             as_unsigned(input[2]),
                             node.op == &kConvOp
                                 ? pack_conv_weights(weights->values, node.attrs.integer("groups"))
                                 : pack_matmul_weights(weights->values),
                             weights->scales,
                             zeros(weights->scales.shape())};
  const Node* last = absorb(graph, uses, node, operands);
  if (last == nullptr) return {};
  const Tensor product = quantized_gemm(operands, node.attrs);
  if (!is_offset) return {last, product};
  const Tensor row_sums = sum(dequantize(input[0], input[1], input[2], DType::float32), {-1}, true);
  return {last, product - row_sums * (weights->zeros * operands.scales)};
}

}  // namespace

Graph use_integer_gemms(const Graph& given) {
  const auto dequantizes = [](const Node& node) { return runs(node, dequantizing_program()); };
  if (std::ranges::none_of(given.nodes, dequantizes)) return given;
  const Graph graph = make_unsigned(given);
  const Uses uses(graph);
  std::unordered_map<const Node*, Tensor> results;
  const Graph rewritten =
      rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
        if (const auto [last, result] = as_integer_product(graph, uses, node, values);
            last != nullptr)
          results[last] = result;
        if (const auto found = results.find(&node); found != results.end())
          return Tensors{found->second};
        return pool_integers(graph, uses, node, values);
      });
  return fold_constants(
      rewrite(rewritten, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
        if (!dequantizes(node)) return std::nullopt;
        return call(*node.op, values.of(node.inputs), node.attrs);
      }));
}

}  // namespace upslope
