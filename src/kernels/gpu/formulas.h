// Prints types, conversions and elementwise programs as kernel source.
#pragma once

#include <string>

#include "kernels/program.h"

namespace upslope::gpu {

// The type that holds such an element in memory. 16-bit floats are held as their bits.
std::string_view type_name(DType dtype);

// An expression that converts `value` as the CPU would. It may evaluate `value` more than once.
std::string converted(const std::string& value, DType from, DType to);

// An exact constant of type `compute`.
std::string literal(double number, DType compute);

// Statements that leave the program's result in `result`, which they declare.
std::string statements_of(const Program& program, DType compute,
                          std::span<const std::string> inputs, std::string_view result);

// Whether those statements use the fault flag, as integer division does.
bool can_fault(const Program& program, DType compute);

}  // namespace upslope::gpu
