// Exact conversions between float32 and the 16-bit floats. They use no branches, so that loops
// over them vectorise, and round to nearest even, which Highway does not on every target.
#pragma once

#include <bit>
#include <cstdint>

namespace upslope {

struct Float16 {
  uint16_t bits;

  static Float16 from(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = word & 0x7FFFFFFFU;
    // Adding 0.5 lines the ten low mantissa bits up with a subnormal's, and rounds them.
    const uint32_t subnormal =
        std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3F000000U;
    const uint32_t normal = (magnitude - (112U << 23) + 0xFFFU + ((magnitude >> 13) & 1U)) >> 13;
    uint32_t result = magnitude < (113U << 23) ? subnormal : normal;
    result = magnitude >= (143U << 23) ? 0x7C00U : result;
    result = magnitude > 0x7F800000U ? 0x7E00U : result;
    return {static_cast<uint16_t>(result | ((word >> 16) & 0x8000U))};
  }

  float to_float() const {
    const uint32_t magnitude = bits & 0x7FFFU;
    const auto subnormal = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    const uint32_t normal = (magnitude << 13) + ((magnitude >= 0x7C00U ? 224U : 112U) << 23);
    return std::bit_cast<float>((magnitude < 0x400U ? subnormal : normal) |
                                ((bits & 0x8000U) << 16));
  }
};

struct BFloat16 {
  uint16_t bits;

  static BFloat16 from(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const uint32_t rounded = (word + 0x7FFFU + ((word >> 16) & 1U)) >> 16;
    return {static_cast<uint16_t>((word & 0x7FFFFFFFU) > 0x7F800000U ? 0x7FC0U : rounded)};
  }

  float to_float() const { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16); }
};

}  // namespace upslope
