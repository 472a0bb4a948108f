// Loops and ifs pass only tensors. These take sequences and optionals in and out of them.
#pragma once

#include "frontends/onnx/lower/node.h"

namespace upslope::onnx {

// A sequence goes as its items or as its packed form, and an empty optional as nothing.
Tensors as_tensors(std::span<const Operand> operands);
// The inverse of that. Tensors that are left over follow as they are.
Outputs arranged_like(std::span<const Operand> pattern, TensorSpan tensors);

// So that their lengths may differ from one iteration to the next.
Outputs with_packed_sequences(std::span<const Operand> operands);

// As a message puts it, such as "a sequence of 3".
std::string kind_of(const Operand& operand);

// Makes `pattern` fit `others` too, which must be of the same kinds. Returns whether that took a
// change: what is known about the items of a packed sequence may become less.
bool widen_to_fit(Outputs& pattern, std::span<const Operand> others);

}  // namespace upslope::onnx
