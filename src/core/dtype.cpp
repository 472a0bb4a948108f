#include "core/dtype.h"

#include <algorithm>
#include <array>

namespace upslope {
namespace {

constexpr std::array<std::string_view, kDTypeCount> kNames = {
    "bool",  "uint8", "uint16",  "uint32",   "uint64",  "int8",   "int16",
    "int32", "int64", "float16", "bfloat16", "float32", "float64"};

}  // namespace

std::string_view to_string(DType dtype) { return kNames.at(static_cast<size_t>(dtype)); }

std::optional<DType> parse_dtype(std::string_view name) {
  const auto* found = std::find(kNames.begin(), kNames.end(), name);
  if (found == kNames.end()) return std::nullopt;
  return static_cast<DType>(found - kNames.begin());
}

DType promote(DType a, DType b) {
  const DType low = std::min(a, b);
  const DType high = std::max(a, b);
  if (low == DType::float16 && high == DType::bfloat16) return DType::float32;
  if (is_unsigned(low) && is_integer(high) && !is_unsigned(high) &&
      item_size(high) <= item_size(low)) {
    if (low == DType::uint8) return DType::int16;
    return low == DType::uint16 ? DType::int32 : DType::int64;
  }
  return high;
}

}  // namespace upslope
