#pragma once

#include <optional>
#include <string_view>

#include "upslope/dtype.h"

namespace upslope {

inline constexpr int kDTypeCount = static_cast<int>(DType::float64) + 1;

constexpr bool is_integer(DType dtype) { return dtype != DType::boolean && !is_floating(dtype); }
constexpr bool is_unsigned(DType dtype) { return dtype >= DType::uint8 && dtype <= DType::uint64; }

// The type that holds both, by PyTorch's rules.
DType promote(DType a, DType b);

// The type in which kernels do arithmetic on `dtype`: float32, float64, int64 or uint64.
constexpr DType compute_type(DType dtype) {
  if (dtype == DType::float64 || dtype == DType::uint64) return dtype;
  return is_floating(dtype) ? DType::float32 : DType::int64;
}

// What a function of real numbers gives for `dtype`.
constexpr DType floating_type(DType dtype) { return is_floating(dtype) ? dtype : DType::float32; }

std::optional<DType> parse_dtype(std::string_view name);

}  // namespace upslope
