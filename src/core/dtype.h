// What follows from the table of type traits in upslope/dtype.h.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "upslope/dtype.h"

namespace upslope {

inline constexpr int kDTypeCount = std::size(detail::kDTypeTraits);

// A table with an entry for each DType, in its order. It does not compile if one is missing.
template <typename T, typename... Entries>
  requires(sizeof...(Entries) == kDTypeCount)
constexpr std::array<T, kDTypeCount> table_by_dtype(Entries... entries) {
  return {entries...};
}

constexpr bool is_unsigned(DType dtype) {
  return detail::traits_of(dtype).kind == detail::DTypeKind::unsigned_integer;
}
constexpr bool is_signed_integer(DType dtype) {
  return detail::traits_of(dtype).kind == detail::DTypeKind::signed_integer;
}
constexpr bool is_integer(DType dtype) { return is_unsigned(dtype) || is_signed_integer(dtype); }

// The type that holds both, by PyTorch's rules.
DType promote(DType a, DType b);

// The type in which kernels do arithmetic on `dtype`: float32, float64, int64 or uint64.
constexpr DType compute_type(DType dtype) {
  if (dtype == DType::float64 || dtype == DType::uint64) return dtype;
  return is_floating(dtype) ? DType::float32 : DType::int64;
}

// The result type of a floating-point function, such as exp, of a `dtype` input.
constexpr DType floating_type(DType dtype) { return is_floating(dtype) ? dtype : DType::float32; }

std::optional<DType> parse_dtype(std::string_view name);

// ONNX's number for the type, and back.
constexpr int32_t onnx_code(DType dtype) { return detail::traits_of(dtype).onnx_code; }
std::optional<DType> dtype_with_onnx_code(int64_t code);

}  // namespace upslope
