// Conversion of single elements, by the rules of tile_copy.
#pragma once

#include <cmath>
#include <tuple>

#include "core/half.h"
#include "kernels/cpu/movement/tile_copy.h"

namespace upslope::cpu {

// Not bool: a file or a NumPy view may hold any byte there.
struct Boolean {
  uint8_t byte;
};

// In the order of DType.
using ElementTypes = std::tuple<Boolean, uint8_t, uint16_t, uint32_t, uint64_t, int8_t, int16_t,
                                int32_t, int64_t, Float16, BFloat16, float, double>;

template <typename T>
constexpr bool kIsHalf = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

template <typename To, typename From>
[[gnu::always_inline]] inline To convert(From value) {
  if constexpr (std::is_same_v<From, To>) {
    return value;
  } else if constexpr (std::is_same_v<From, Boolean>) {
    return convert<To>(value.byte != 0 ? 1 : 0);
  } else if constexpr (kIsHalf<From>) {
    return convert<To>(value.to_float());
  } else if constexpr (std::is_same_v<To, Boolean>) {
    return {static_cast<uint8_t>(value != 0)};
  } else if constexpr (kIsHalf<To>) {
    return To::from(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    if (std::abs(value) < From{0x1p63}) return static_cast<To>(static_cast<int64_t>(value));
    if (std::is_same_v<To, uint64_t> && value > 0) {
      return static_cast<To>(value < From{0x1p64} ? static_cast<uint64_t>(value) : UINT64_MAX);
    }
    return std::isnan(value) ? 0 : static_cast<To>(value > 0 ? INT64_MAX : INT64_MIN);
  } else {
    return static_cast<To>(value);
  }
}

// Copies and converts a tile with any strides.
template <typename From, typename To>
[[gnu::always_inline]] inline void copy_strided(Tile from, Tile to, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    const From* in = reinterpret_cast<const From*>(from.data) + row * from.row_stride;
    To* out = reinterpret_cast<To*>(to.data) + row * to.row_stride;
    if (from.column_stride == 0 && to.column_stride == 1) {
      const To value = convert<To>(*in);
      for (int64_t i = 0; i < columns; ++i) out[i] = value;
    } else {
#pragma GCC unroll 4
      for (int64_t i = 0; i < columns; ++i) {
        out[i * to.column_stride] = convert<To>(in[i * from.column_stride]);
      }
    }
  }
}

// The same, compiled once rather than for each SIMD target. It serves the many rare pairs of types,
// which would otherwise make tile_copy.cpp the slowest file to build.
template <typename From, typename To>
[[gnu::noinline]] void copy_strided_on_any_target(const Tile& from, const Tile& to, int64_t rows,
                                                  int64_t columns) {
  copy_strided<From, To>(from, to, rows, columns);
}

}  // namespace upslope::cpu
