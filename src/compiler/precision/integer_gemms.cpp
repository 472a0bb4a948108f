// For models that arrive quantized. The importer lowers ONNX's QDQ, QLinear and Integer forms to
// one pattern, a floating-point GEMM between dequantize nodes:
//
//   gemm(dequantize(x, scale, zero point), dequantize(constant weights, scales, zero points))
//
// This pass replaces the pattern by a quantized GEMM on the integers themselves, and folds the
// scales and the bias that follow it into that. Weights that no such GEMM takes are dequantized.
#include <algorithm>
#include <unordered_map>

#include "compiler/bodies.h"
#include "compiler/passes.h"
#include "compiler/precision/precision.h"
#include "compiler/precision/quantized_activations.h"
#include "ops/conv/conv.h"
#include "ops/creation.h"
#include "ops/dispatch/fold_budget.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gemm/matmul.h"
#include "ops/gemm/quantized.h"
#include "ops/movement/movement.h"
#include "ops/movement/views.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// Each has the output channels first.
struct IntegerWeights {
  Tensor values;  // less their zero points, as QuantizedOperands has them
  Tensor scales;
  Ints zero_points;
};

// Kernels multiply by int8, so uint8 weights have 128 taken off, as have their zero points. They
// need no zero points at all if the weights fit in int8 with those subtracted.
std::optional<IntegerWeights> centered(const Tensor& stored, const Tensor& scales,
                                       const Tensor& zero_points) {
  const Tensor values =
      cast(stored, DType::int16) - along_axis(cast(zero_points, DType::int16), 0, stored.rank());
  if (surely_all(ge(amin(values), -128)) && surely_all(le(amax(values), 127)))
    return IntegerWeights{.values = cast(values, DType::int8), .scales = scales};
  const int64_t shift = stored.dtype() == DType::uint8 ? 128 : 0;
  const Tensor shifted = cast(zero_points, DType::int64) - shift;
  if (is_traced(shifted)) return std::nullopt;  // over the FoldBudget
  const int64_t* first = shifted.data<int64_t>();
  return IntegerWeights{
      .values = values, .scales = scales, .zero_points = {first, first + shifted.numel()}};
}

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
  const int64_t k = stored.constant.numel() / stored.constant.size(channel_axis);
  const TensorType dequantized{DType::float32, stored.type.shape};
  const Tensor scales = by_channel(graph.values[source->inputs[kScale]], dequantized, channel_axis);
  const Tensor zero_points =
      by_channel(graph.values[source->inputs[kZeroPoint]], dequantized, channel_axis);
  if (!scales.defined() || !zero_points.defined() || k > kMaxInt8K ||
      !surely_all(eq(cast(zero_points, stored.type.dtype), zero_points)))
    return std::nullopt;
  auto weights = centered(movedim(stored.constant, channel_axis, 0), scales, zero_points);
  if (weights && !weights->zero_points.empty() && k > kMaxInt8K / 2) return std::nullopt;
  return weights;
}

// An integer GEMM, and the nodes after it that fold into it.
struct GemmMatch {
  const Node* gemm;
  const Node* source;  // which dequantizes x
  IntegerWeights weights;
  std::vector<std::pair<ScalarOp, ValueId>> terms;  // to add or multiply by, in order
  const Node* last = nullptr;                       // the latest node folded, or the GEMM itself
};

// Whether the term varies along the output's channels alone. One that is not constant, such as the
// scale of a dynamically quantized x, must have too few axes to be another GEMM's result.
bool is_by_channel(const Value& term, const Shape& output, int64_t channel_axis) {
  if (term.constant.defined())
    return by_channel(term, {DType::float32, output}, channel_axis).defined();
  return product(term.type.shape) == 1
             ? term.type.rank() < 2
             : term.type.rank() == 1 && channel_axis + 1 == std::ssize(output);
}

// Follows the casts and the per-channel scales and shifts after the GEMM, as far as the last node
// that gives float32. Failing that, a cast of the sums to int32 will do.
void find_followers(const Graph& graph, const Uses& uses, GemmMatch& match) {
  const Node& gemm = *match.gemm;
  const int64_t channel_axis =
      gemm.op == &kConvOp ? 1 : graph.values[gemm.outputs[0]].type.rank() - 1;
  auto terms = match.terms;  // as far as `node`; the match's go only as far as its `last`
  for (const Node* node = &gemm;;) {
    const ValueId value = node->outputs[0];
    const TensorType& type = graph.values[value].type;
    if (type.dtype == DType::float32 || type.dtype == DType::int32) {
      match.last = node;
      match.terms = terms;
    }
    const Node* next = uses.sole_reader(value);
    if (next == nullptr || next->op != &kElementwiseOp ||
        graph.values[next->outputs[0]].type.shape != type.shape)
      return;
    if (next->attrs.get<ProgramPtr>("program")->is_identity()) {
      // A cast to int32 can be skipped only if it rounds nothing. That is so in MatMulInteger and
      // ConvInteger, which are imported as float64 GEMMs whose scales are all 1.
      const DType to = next->attrs.get<DType>("dtype");
      const bool holds_integers = type.dtype == DType::float64 && node == &gemm &&
                                  surely_all(eq(match.weights.scales, 1)) &&
                                  scalar_in(graph.values[match.source->inputs[kScale]], 0) == 1;
      if (to != DType::float32 && (to != DType::int32 || !holds_integers)) return;
    } else {
      const std::optional<ScalarOp> op = single_op(*next);
      if ((op != ScalarOp::add && op != ScalarOp::mul) || !is_floating(type.dtype) ||
          !is_floating(next->attrs.get<DType>("dtype")))
        return;
      const ValueId term = next->inputs[next->inputs[0] == value ? 1 : 0];
      if (!is_by_channel(graph.values[term], type.shape, channel_axis)) return;
      terms.emplace_back(*op, term);
    }
    node = next;
  }
}

std::optional<GemmMatch> find_match(const Graph& graph, const Uses& uses, const Node& node) {
  if (node.op != &kConvOp && node.op != &kMatmulOp) return std::nullopt;
  const Node* source = dequantizer_of(uses, node.inputs[0]);
  if (source == nullptr) return std::nullopt;
  const auto input = [&](size_t index) -> const Value& {
    return graph.values[source->inputs[index]];
  };
  if (input(kData).constant.defined() || !is_8_bit(input(kData).type.dtype) ||
      input(kScale).type.rank() + input(kZeroPoint).type.rank() > 0)
    return std::nullopt;
  std::optional<IntegerWeights> weights = find_weights(graph, uses, node);
  if (!weights) return std::nullopt;
  GemmMatch match{.gemm = &node, .source = source, .weights = std::move(*weights)};
  find_followers(graph, uses, match);
  return match.last != nullptr ? std::optional(std::move(match)) : std::nullopt;
}

// A group with few output channels would leave most of a vector idle. So neighbouring groups are
// merged as far as they fit in a panel, with zeros for the weights between them.
Tensor with_merged_groups(const Tensor& filters, Attrs& attrs) {
  const int64_t groups = attrs.integer("groups");
  const int64_t outputs = filters.size(0) / groups;
  int64_t merged = 2 * outputs < kPanelWidth ? kPanelWidth / outputs : 1;
  while (groups % merged != 0) --merged;
  if (merged == 1 || is_depthwise(groups, groups * filters.size(1), filters.size(0)))
    return filters;
  attrs.set("groups", groups / merged);
  Shape diagonal(filters.rank() + 2, 1);
  diagonal[0] = diagonal[2] = merged;
  // [merged group, group within it, output, group of the input, input, window...]
  const Tensor blocks = unsqueeze(split_axis(filters, 0, {groups / merged, merged, outputs}), 3) *
                        reshape(eye(merged, merged, filters.dtype()), diagonal);
  return flatten(flatten(blocks, 3, 4), 0, 2);
}

// The integer kernels fill their vectors with channels. With so few, a float32 kernel that fills
// them with pixels is faster. Its sums are exact too, since they stay below 2^24.
bool suits_floats(const Tensor& filters) {
  return filters.size(0) < kPanelWidth && filters.numel() <= 256 &&
         filters.numel() / filters.size(0) <= 128;
}

Tensor call_integer_gemm(const Graph& graph, const GemmMatch& match, const NewValues& values) {
  const auto& [gemm, source, weights, terms, last] = match;
  values.builder().set_node_name(gemm->name);
  Tensor scales = weights.scales;
  Tensor bias = zeros(scales.shape());
  bool has_bias = false;
  for (const auto& [op, id] : terms) {
    const Tensor term = flatten(cast(values[id], DType::float32));
    has_bias = has_bias || op == ScalarOp::add;
    if (op == ScalarOp::mul) scales = scales * term;
    if (has_bias) bias = op == ScalarOp::add ? bias + term : bias * term;
  }
  const bool gives_sums = graph.values[last->outputs[0]].type.dtype == DType::int32;
  const Tensors x = values.of(source->inputs);
  Attrs attrs = gemm->attrs;
  const bool is_conv = gemm->op == &kConvOp;
  if (is_conv && suits_floats(weights.values)) {
    const Tensor sums = call_one(kConvOp,
                                 {dequantize(x[kData], 1, x[kZeroPoint], DType::float32),
                                  cast(weights.values, DType::float32)},
                                 attrs);
    if (gives_sums) return cast(sums, DType::int32);
    return sums * along_channels(scales * cast(x[kScale], DType::float32), sums.rank()) +
           along_channels(bias, sums.rank());
  }

  // Adds 128 to an int8 x that keep_activations_quantized left, such as a graph's input.
  const auto as_unsigned = [&](const Tensor& numbers) {
    return x[kData].dtype() == DType::int8 ? quantize(numbers, 1, 128, DType::uint8) : numbers;
  };
  const Tensor filters = is_conv ? with_merged_groups(weights.values, attrs) : weights.values;
  return quantized_gemm({.x = as_unsigned(x[kData]),
                         .x_scale = x[kScale],
                         .x_zero_point = as_unsigned(x[kZeroPoint]),
                         .packed = is_conv ? pack_conv_weights(filters, attrs.integer("groups"))
                                           : pack_matmul_weights(filters),
                         .zero_points = weights.zero_points,
                         .scales = scales,
                         .bias = bias,
                         .gives_sums = gives_sums},
                        attrs);
}

Graph replace_patterns(const Graph& graph) {
  const Uses uses(graph);
  std::unordered_map<const Node*, GemmMatch> matches;  // by their last node
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    if (auto match = find_match(graph, uses, node)) matches.emplace(match->last, std::move(*match));
    const auto found = matches.extract(&node);
    if (found.empty()) return std::nullopt;
    return Tensors{call_integer_gemm(graph, found.mapped(), values)};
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
  if (!has_dequantizers(graph)) return graph;
  return fold_constants(dequantize_constants(replace_patterns(keep_activations_quantized(graph))));
}

FloatLayers with_quantized_convolutions(const Graph& model, FloatLayers kept) {
  visit_graphs(model, [&](const Graph& graph, const std::string&) {
    const Uses uses(graph);
    for (const Node& node : graph.nodes) {
      const Node* source =
          node.op == &kFusedConvOp ? dequantizer_of(uses, node.inputs[0]) : nullptr;
      if (source == nullptr) continue;
      const Tensor& scale = graph.values[source->inputs[kScale]].constant;
      if (scale.defined() && scale.numel() == 1 && scale.item() == 1) kept.insert(node.name);
    }
  });
  return kept;
}

}  // namespace upslope
