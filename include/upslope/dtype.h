#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace upslope {

// .om files store these numbers: only append.
enum class DType : uint8_t {
  boolean,
  uint8,
  uint16,
  uint32,
  uint64,
  int8,
  int16,
  int32,
  int64,
  float16,
  bfloat16,
  float32,
  float64,
};

// NumPy's name for the type.
std::string_view to_string(DType dtype);

constexpr size_t item_size(DType dtype) {
  constexpr uint8_t kSizes[] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};
  return kSizes[static_cast<size_t>(dtype)];
}

constexpr bool is_floating(DType dtype) { return dtype >= DType::float16; }

template <typename T>
  requires(std::is_arithmetic_v<T> && sizeof(T) <= 8)
constexpr DType dtype_of() {
  if (std::is_same_v<std::remove_cv_t<T>, bool>) return DType::boolean;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DType::float32 : DType::float64;
  auto number = static_cast<int>(std::is_signed_v<T> ? DType::int8 : DType::uint8);
  for (size_t size = 1; size < sizeof(T); size *= 2) ++number;
  return static_cast<DType>(number);
}

}  // namespace upslope
