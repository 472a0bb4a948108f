// Conversions to the narrow types (onnx/narrow_types.h), and how those types pass through nodes.
#pragma once

#include "frontends/onnx/lower/lowerings.h"
#include "frontends/onnx/narrow_types.h"

namespace upslope::onnx {

// The nearest value of a narrow float type, in its carrier. Reads the node's `saturate`.
Tensor round_to_narrow_float(const Node& node, const Tensor& x, const NarrowType& type);

// ONNX's code for the type that the operand has in the model.
int32_t declared_type(const Operand& x);

// Makes the operators that only move elements hand their input's narrow type on.
void pass_on_narrow_types(Lowerings& table);

}  // namespace upslope::onnx
