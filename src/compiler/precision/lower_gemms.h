// What int8 and bf16 share: the rewrite of one graph that gives its GEMMs low-precision inputs, and
// decides which activations exist only in that precision.
#pragma once

#include "compiler/precision/precision.h"
#include "compiler/rewriter.h"

namespace upslope {

// Whether the node is a fused float32 GEMM that may be lowered.
bool can_lower(const Graph& graph, const Node& node, const FloatLayers& kept);

using NodeFilter = FunctionRef<bool(const Node&)>;

// Marks the values that need a low-precision form: the input of each lowered GEMM; and where the
// results of two lowered convolutions are added, the earlier one, which has to wait in memory.
std::vector<bool> find_lowered_values(const Graph& graph, NodeFilter is_lowered);

// What differs from one precision to another. The ValueIds are those of the graph being rewritten.
struct GemmLowering {
  NodeFilter is_lowered;
  FunctionRef<Tensor(ValueId, const Tensor&)> from_float32;
  FunctionRef<Tensor(ValueId, const Tensor&)> to_float32;
  // The node's float32 result, from its low-precision input x.
  FunctionRef<Tensor(const Node&, const Tensor& x, const NewValues&)> gemm;
};

// Each GEMM still gives float32, which a separate node then converts. The fusion passes later move
// that node into the GEMM's epilogue, so that the float32 form is never stored.
Graph lower_gemms(const Graph& graph, const GemmLowering& lowering);

}  // namespace upslope
