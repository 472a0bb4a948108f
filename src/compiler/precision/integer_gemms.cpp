// For models that arrive quantized. The importer lowers ONNX's QDQ, QLinear and Integer forms to
// one pattern, a floating-point GEMM between dequantize nodes:
//
//   gemm(dequantize(x, scale, zero point), dequantize(constant weights, scales, zero points))
//
// This pass replaces the pattern by a quantized GEMM on the integers themselves, and folds the
// scales and the bias that follow it into that. Weights that no such GEMM takes are dequantized.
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

// The inputs of a quantize or dequantize node.
enum Input : uint8_t { kData, kScale, kZeroPoint };

bool quantizes(const Node& node) { return runs(node, quantizing_program()); }
bool dequantizes(const Node& node) { return runs(node, dequantizing_program()); }

// Null unless a dequantize node makes the value.
const Node* dequantizer_of(const Uses& uses, ValueId value) {
  const Node* node = uses.producer(value);
  return node != nullptr && dequantizes(*node) ? node : nullptr;
}

bool is_8_bit(DType dtype) { return dtype == DType::uint8 || dtype == DType::int8; }

bool have_equal_quantization(const Graph& graph, const Node& a, const Node& b) {
  return std::ranges::all_of(std::array{kScale, kZeroPoint}, [&](size_t input) {
    const auto first = scalar_in(graph.values[a.inputs[input]], 0);
    return first && first == scalar_in(graph.values[b.inputs[input]], 0);
  });
}

// The kernels take uint8 activations. An int8 activation that is only ever dequantized becomes
// uint8 at no cost, by adding 128 to the zero point where it is made and where it is read.
Graph make_activations_unsigned(const Graph& graph) {
  const Uses uses(graph);
  std::vector<bool> is_shifted(graph.values.size());
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    const Tensors inputs = values.of(node.inputs);
    const auto shifted_zero_point = [&] { return cast(inputs[kZeroPoint], DType::float32) + 128; };
    if (dequantizes(node) && is_shifted[node.inputs[kData]]) {
      return Tensors{dequantize(inputs[kData], inputs[kScale], shifted_zero_point(),
                                node.attrs.get<DType>("dtype"))};
    }
    if (!quantizes(node) || node.attrs.get<DType>("dtype") != DType::int8) return std::nullopt;
    const ValueId result = node.outputs[0];
    is_shifted[result] = std::ranges::all_of(uses.readers(result), [&](const Node* reader) {
      return reader != nullptr && dequantizes(*reader) && reader->inputs[kZeroPoint] != result;
    });
    if (!is_shifted[result]) return std::nullopt;
    return Tensors{quantize(inputs[kData], inputs[kScale], shifted_zero_point(), DType::uint8)};
  });
}

// quantize(max_pool(dequantize(x))) is max_pool(x), if both have one zero point and positive scale.
std::optional<Tensors> as_integer_pool(const Graph& graph, const Uses& uses, const Node& node,
                                       const NewValues& values) {
  const Node* pool = quantizes(node) ? uses.producer(node.inputs[kData]) : nullptr;
  if (pool == nullptr || pool->op != &kPoolOp || pool->attrs.get<std::string>("kind") != "max")
    return std::nullopt;
  const Node* source = dequantizer_of(uses, pool->inputs[0]);
  if (source == nullptr || !have_equal_quantization(graph, *source, node) ||
      values[node.inputs[kScale]].item() <= 0 ||
      values[source->inputs[kData]].dtype() != node.attrs.get<DType>("dtype"))
    return std::nullopt;
  return call(kPoolOp, Tensors{values[source->inputs[kData]]}, pool->attrs);
}

// Each has the output channels first.
struct IntegerWeights {
  Tensor values;  // int8; uint8 weights have had 128 taken off, as have their zero points
  Tensor scales;
  Tensor zero_points;
};

// Nothing unless the GEMM's weights are 8-bit constants, quantized as a whole or by output channel.
std::optional<IntegerWeights> find_weights(const Graph& graph, const Uses& uses, const Node& gemm) {
  const Node* permute = uses.producer(gemm.inputs[1]);
  const bool is_transposed = permute != nullptr && permute->op == &kPermuteOp &&
                             permute->attrs.integers("order") == Ints{1, 0};
  const Node* source = dequantizer_of(uses, is_transposed ? permute->inputs[0] : gemm.inputs[1]);
  if (source == nullptr) return std::nullopt;
  const Value& stored = graph.values[source->inputs[kData]];
  const bool is_matmul = gemm.op == &kMatmulOp;
  if (!stored.constant.defined() || stored.constant.numel() == 0 || !is_8_bit(stored.type.dtype) ||
      (is_matmul && stored.type.rank() != 2))
    return std::nullopt;
  const int64_t channel_axis = is_matmul && !is_transposed ? 1 : 0;
  if (stored.constant.numel() / stored.constant.size(channel_axis) > kMaxInt8K) return std::nullopt;
  const TensorType dequantized{DType::float32, stored.type.shape};
  const Tensor scales = by_channel(graph.values[source->inputs[kScale]], dequantized, channel_axis);
  const Tensor zero_points =
      by_channel(graph.values[source->inputs[kZeroPoint]], dequantized, channel_axis);
  if (!scales.defined() || !zero_points.defined()) return std::nullopt;
  const int shift = stored.type.dtype == DType::uint8 ? 128 : 0;
  const Tensor shifted = cast(movedim(stored.constant, channel_axis, 0), DType::int16) - shift;
  return IntegerWeights{
      .values = cast(shifted, DType::int8), .scales = scales, .zero_points = zero_points - shift};
}

// Folds the casts and the per-channel scales and shifts that follow a GEMM into its operands. A
// quantized GEMM gives float32, so this goes as far as the last node with that type, and returns
// that node, which may be the GEMM itself. Returns null if there is none.
const Node* fold_followers(const Graph& graph, const Uses& uses, const Node& gemm,
                           QuantizedOperands& operands) {
  const int64_t channel_axis =
      gemm.op == &kConvOp ? 1 : graph.values[gemm.outputs[0]].type.rank() - 1;
  const Node* last = nullptr;
  QuantizedOperands folded = operands;  // as far as `node`; `operands` goes only as far as `last`
  for (const Node* node = &gemm;;) {
    const ValueId value = node->outputs[0];
    const TensorType& type = graph.values[value].type;
    if (type.dtype == DType::float32) {
      last = node;
      operands = folded;
    }
    const Node* next = uses.sole_reader(value);
    if (next == nullptr || next->op != &kElementwiseOp ||
        graph.values[next->outputs[0]].type.shape != type.shape)
      return last;
    if (next->attrs.get<ProgramPtr>("program")->is_identity()) {
      // A cast to int32 can be skipped only if it rounds nothing. That is so in MatMulInteger and
      // ConvInteger, which are imported as float64 GEMMs whose scales are all 1.
      const DType to = next->attrs.get<DType>("dtype");
      const bool holds_integers = type.dtype == DType::float64 && node == &gemm &&
                                  all(eq(folded.scales, 1)).item() != 0 &&
                                  !is_traced(folded.x_scale) && folded.x_scale.item() == 1;
      if (to != DType::float32 && (to != DType::int32 || !holds_integers)) return last;
    } else {
      const std::optional<ScalarOp> op = single_op(*next);
      if ((op != ScalarOp::add && op != ScalarOp::mul) || !is_floating(type.dtype)) return last;
      const Tensor term = by_channel(graph.values[next->inputs[next->inputs[0] == value ? 1 : 0]],
                                     {DType::float32, type.shape}, channel_axis);
      if (!term.defined()) return last;
      folded.bias = op == ScalarOp::add ? folded.bias + term : folded.bias * term;
      if (op == ScalarOp::mul) folded.scales = folded.scales * term;
    }
    node = next;
  }
}

struct Replacement {
  const Node* node;  // the GEMM, or the last node that was folded into it
  Tensor result;
};

std::optional<Replacement> as_integer_gemm(const Graph& graph, const Uses& uses, const Node& node,
                                           const NewValues& values) {
  const bool is_conv = node.op == &kConvOp;
  const Node* source =
      is_conv || node.op == &kMatmulOp ? dequantizer_of(uses, node.inputs[0]) : nullptr;
  if (source == nullptr) return std::nullopt;
  const Tensors x = values.of(source->inputs);
  const std::optional<IntegerWeights> weights = find_weights(graph, uses, node);
  if (!weights || !is_traced(x[kData]) || !is_8_bit(x[kData].dtype()) ||
      x[kScale].rank() + x[kZeroPoint].rank() > 0)
    return std::nullopt;
  const bool has_weight_zero_points = any(ne(weights->zero_points, 0)).item() != 0;
  // The correction for them, below, needs the sum of each row of x, which only a matmul has.
  if (has_weight_zero_points && is_conv) return std::nullopt;

  // Adds 128 to an int8 x that make_activations_unsigned left, such as a graph's input.
  const auto as_unsigned = [&](const Tensor& numbers) {
    return x[kData].dtype() == DType::int8 ? quantize(numbers, 1, 128, DType::uint8) : numbers;
  };
  QuantizedOperands operands{
      .x = as_unsigned(x[kData]),
      .x_scale = x[kScale],
      .x_zero_point = as_unsigned(x[kZeroPoint]),
      .packed = is_conv ? pack_conv_weights(weights->values, node.attrs.integer("groups"))
                        : pack_matmul_weights(weights->values),
      .scales = weights->scales,
      .bias = zeros(weights->scales.shape())};
  const Node* last = fold_followers(graph, uses, node, operands);
  if (last == nullptr) return std::nullopt;
  const Tensor result = quantized_gemm(operands, node.attrs);
  if (!has_weight_zero_points) return Replacement{last, result};
  // The kernel knows no zero point z for weights, but x * (w - z) is x * w - sum(x) * z.
  const Tensor row_sums =
      sum(dequantize(x[kData], x[kScale], x[kZeroPoint], DType::float32), {-1}, true);
  return Replacement{last, result - row_sums * (weights->zero_points * operands.scales)};
}

Graph replace_patterns(const Graph& graph) {
  const Uses uses(graph);
  std::unordered_map<const Node*, Tensor> results;
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    if (const auto gemm = as_integer_gemm(graph, uses, node, values))
      results[gemm->node] = gemm->result;
    if (const auto found = results.find(&node); found != results.end())
      return Tensors{found->second};
    return as_integer_pool(graph, uses, node, values);
  });
}

// A call on constants runs at once, so this folds the dequantize nodes that fold_constants spares.
Graph dequantize_constants(const Graph& graph) {
  return rewrite(graph, [](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    if (!dequantizes(node)) return std::nullopt;
    return call(*node.op, values.of(node.inputs), node.attrs);
  });
}

}  // namespace

Graph use_integer_gemms(const Graph& graph) {
  if (std::ranges::none_of(graph.nodes, dequantizes)) return graph;
  return fold_constants(dequantize_constants(replace_patterns(make_activations_unsigned(graph))));
}

}  // namespace upslope
