// ONNX's element types of 2 and 4 bits, and its 8-bit floats. The runtime has none of them. Each is
// carried in a wider type that holds all its values exactly, so only a conversion to one needs
// code.
#pragma once

#include <span>

#include "upslope/tensor.h"

namespace upslope::onnx {

struct NarrowType {
  // What a type has besides finite numbers.
  enum class Specials : uint8_t { none, nan, nan_for_negative_zero, nan_and_infinity };

  int32_t code;  // ONNX's
  DType carrier;
  int bits;
  double lowest;
  double highest;
  // The rest describe floats.
  int mantissa_bits = 0;
  int exponent_bias = 0;
  Specials specials = Specials::none;
};

// Null for every other type.
const NarrowType* find_narrow_type(int64_t element_type);

// FLOAT8E8M0 has no sign, no mantissa and no zero.
inline bool holds_only_powers_of_two(const NarrowType& type) { return type.lowest > 0; }

// `packed` holds the elements from the low bits of each byte up, and must be long enough.
Tensor unpack(const NarrowType& type, std::span<const uint8_t> packed, const Ints& sizes);

}  // namespace upslope::onnx
