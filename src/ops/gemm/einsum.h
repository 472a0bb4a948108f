#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

/// Sums products of tensors as an equation in Einstein's notation says: "ij,jk->ik" is `matmul`.
///
/// Each operand's axes are named by letters, and "..." stands for the rest. A letter that the
/// result lacks is summed over, and one that repeats in an operand takes its diagonal. Without
/// "->", the result has the letters that occur once, in alphabetical order. The operands are
/// contracted from left to right.
Tensor einsum(std::string_view equation, TensorSpan operands);
// The same with PyTorch's types: a sum along one operand's own axes gives int64 for bools and small
// integers, where einsum() keeps the operands' type as NumPy and ONNX do.
Tensor widening_einsum(std::string_view equation, TensorSpan operands);

}  // namespace upslope
