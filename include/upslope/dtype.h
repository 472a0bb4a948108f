#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace upslope {

/// The type of a tensor's elements. `.om` files store these numbers, so they never change.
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

namespace detail {

enum class DTypeKind : uint8_t { boolean, unsigned_integer, signed_integer, floating };

struct DTypeTraits {
  DType dtype;
  std::string_view name;
  DTypeKind kind;
  uint8_t bits;
  uint8_t promotion_rank;  // of two operands' types, the one with the higher rank wins
  uint8_t onnx_code;       // TensorProto.DataType, which custom operators use too
};

// One row for each DType, in its order. A type's number says nothing about it: ask this table.
inline constexpr DTypeTraits kDTypeTraits[] = {
    {DType::boolean, "bool", DTypeKind::boolean, 8, 0, 9},
    {DType::uint8, "uint8", DTypeKind::unsigned_integer, 8, 1, 2},
    {DType::uint16, "uint16", DTypeKind::unsigned_integer, 16, 2, 4},
    {DType::uint32, "uint32", DTypeKind::unsigned_integer, 32, 3, 12},
    {DType::uint64, "uint64", DTypeKind::unsigned_integer, 64, 4, 13},
    {DType::int8, "int8", DTypeKind::signed_integer, 8, 5, 3},
    {DType::int16, "int16", DTypeKind::signed_integer, 16, 6, 5},
    {DType::int32, "int32", DTypeKind::signed_integer, 32, 7, 6},
    {DType::int64, "int64", DTypeKind::signed_integer, 64, 8, 7},
    {DType::float16, "float16", DTypeKind::floating, 16, 9, 10},
    {DType::bfloat16, "bfloat16", DTypeKind::floating, 16, 9, 16},
    {DType::float32, "float32", DTypeKind::floating, 32, 10, 1},
    {DType::float64, "float64", DTypeKind::floating, 64, 11, 11},
};

constexpr const DTypeTraits& traits_of(DType dtype) {
  return kDTypeTraits[static_cast<size_t>(dtype)];
}

// The first type of this kind and width, which must exist.
constexpr DType find_dtype(DTypeKind kind, size_t bits) {
  const DTypeTraits* row = kDTypeTraits;
  while (row->kind != kind || row->bits != bits) ++row;
  return row->dtype;
}

}  // namespace detail

/// NumPy's name for the type, such as "float32".
std::string_view to_string(DType dtype);

/// The size of one element, in bytes.
constexpr size_t item_size(DType dtype) { return detail::traits_of(dtype).bits / 8; }

/// Whether it is a floating-point type.
constexpr bool is_floating(DType dtype) {
  return detail::traits_of(dtype).kind == detail::DTypeKind::floating;
}

/// The DType of the C++ type `T`.
template <typename T>
  requires(std::is_arithmetic_v<T> && sizeof(T) <= 8)
constexpr DType dtype_of() {
  using Kind = detail::DTypeKind;
  constexpr Kind kKind = std::is_same_v<std::remove_cv_t<T>, bool> ? Kind::boolean
                         : std::is_floating_point_v<T>             ? Kind::floating
                         : std::is_signed_v<T>                     ? Kind::signed_integer
                                                                   : Kind::unsigned_integer;
  constexpr DType kType = detail::find_dtype(kKind, 8 * sizeof(T));
  return kType;
}

}  // namespace upslope
