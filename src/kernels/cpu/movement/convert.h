// Conversion of single elements, by the rules of tile_copy.
#pragma once

#include <cmath>
#include <tuple>
#include <type_traits>

#include "core/half.h"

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

}  // namespace upslope::cpu
