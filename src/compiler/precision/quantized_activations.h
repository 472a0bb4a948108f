// The activations of a model that arrives quantized: how passes recognize their quantize and
// dequantize nodes, and the rewrite that keeps them in 8 bits.
#pragma once

#include <algorithm>

#include "compiler/rewriter.h"
#include "ops/gemm/quantized.h"

namespace upslope {

// The inputs of a quantize or dequantize node.
enum ConversionInput : uint8_t { kData, kScale, kZeroPoint };

inline bool quantizes(const Node& node) { return runs(node, quantizing_program()); }
inline bool dequantizes(const Node& node) { return runs(node, dequantizing_program()); }

inline bool has_dequantizers(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) { return dequantizes(node); });
}

// Null unless a dequantize node makes the value.
inline const Node* dequantizer_of(const Uses& uses, ValueId value) {
  const Node* node = uses.producer(value);
  return node != nullptr && dequantizes(*node) ? node : nullptr;
}

inline bool is_8_bit(DType dtype) { return dtype == DType::uint8 || dtype == DType::int8; }

// Quantizers put a quantize and a dequantize node round each operator. This changes no result, but:
//   - int8 activations become uint8, which the kernels take;
//   - a quantize node moves ahead of concats, views, gathers, nearest resizes and max pools, which
//   then move bytes;
//   - whatever leads from one 8-bit tensor to another, such as a sigmoid, a product with it, and
//   the
//     conversions between them, becomes one elementwise node. The CPU runs that as a table look-up.
Graph keep_activations_quantized(const Graph& graph);

}  // namespace upslope
