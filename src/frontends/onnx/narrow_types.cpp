#include "frontends/onnx/narrow_types.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "core/tensor.h"
#include "frontends/onnx/tensors.h"

namespace upslope::onnx {
namespace {

using Specials = NarrowType::Specials;
using Code = proto::TensorProto;

constexpr NarrowType kNarrowTypes[] = {
    {Code::INT2, DType::int8, 2, -2, 1},
    {Code::UINT2, DType::uint8, 2, 0, 3},
    {Code::INT4, DType::int8, 4, -8, 7},
    {Code::UINT4, DType::uint8, 4, 0, 15},
    {Code::FLOAT4E2M1, DType::float32, 4, -6, 6, 1, 1},
    {Code::FLOAT8E4M3FN, DType::float32, 8, -448, 448, 3, 7, Specials::nan},
    {Code::FLOAT8E4M3FNUZ, DType::float32, 8, -240, 240, 3, 8, Specials::nan_for_negative_zero},
    {Code::FLOAT8E5M2, DType::float32, 8, -57344, 57344, 2, 15, Specials::nan_and_infinity},
    {Code::FLOAT8E5M2FNUZ, DType::float32, 8, -57344, 57344, 2, 16,
     Specials::nan_for_negative_zero},
    {Code::FLOAT8E8M0, DType::float32, 8, 0x1p-127, 0x1p127, 0, 127, Specials::nan}};

double float_with_bits(const NarrowType& type, int bits) {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  if (holds_only_powers_of_two(type)) {
    const double power = std::ldexp(1, bits - type.exponent_bias);
    return power > type.highest ? kNan : power;
  }
  const int sign_bit = 1 << (type.bits - 1);
  if (bits == sign_bit && type.specials == Specials::nan_for_negative_zero) return kNan;
  const int implicit_one = 1 << type.mantissa_bits;
  const int mantissa = bits % implicit_one;
  const int exponent = bits % sign_bit / implicit_one;
  double size = std::ldexp(exponent == 0 ? mantissa : implicit_one + mantissa,
                           std::max(exponent, 1) - type.exponent_bias - type.mantissa_bits);
  if (size > type.highest) size = mantissa == 0 ? std::numeric_limits<double>::infinity() : kNan;
  return bits < sign_bit ? size : -size;
}

template <typename Carrier>
void unpack_into(Carrier* out, int64_t count, const NarrowType& type, const uint8_t* packed) {
  const int patterns = 1 << type.bits;
  std::array<Carrier, 256> values{};
  for (int bits = 0; bits < patterns; ++bits) {
    if constexpr (std::is_floating_point_v<Carrier>) {
      values[bits] = static_cast<Carrier>(float_with_bits(type, bits));
    } else {
      values[bits] = static_cast<Carrier>(bits > type.highest ? bits - patterns : bits);
    }
  }
  for (int64_t i = 0, bit = 0; i < count; ++i, bit += type.bits)
    out[i] = values[(packed[bit / 8] >> (bit % 8)) & (patterns - 1)];
}

}  // namespace

const NarrowType* find_narrow_type(int64_t element_type) {
  const auto* found = std::ranges::find(kNarrowTypes, element_type, &NarrowType::code);
  return found != std::end(kNarrowTypes) ? found : nullptr;
}

Tensor unpack(const NarrowType& type, std::span<const uint8_t> packed, const Ints& sizes) {
  Tensor tensor = allocate_tensor(contiguous_layout(type.carrier, sizes));
  std::byte* out = address_of(tensor).host();
  if (type.carrier == DType::float32) {
    unpack_into(reinterpret_cast<float*>(out), tensor.numel(), type, packed.data());
  } else {
    unpack_into(reinterpret_cast<uint8_t*>(out), tensor.numel(), type, packed.data());
  }
  return tensor;
}

}  // namespace upslope::onnx
