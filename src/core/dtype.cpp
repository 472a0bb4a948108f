#include "core/dtype.h"

#include <algorithm>

namespace upslope {
namespace {

using detail::DTypeTraits;
using detail::kDTypeTraits;
using detail::traits_of;

static_assert(std::ranges::all_of(kDTypeTraits,
                                  [](const DTypeTraits& row) {
                                    return &traits_of(row.dtype) == &row;
                                  }),
              "the rows of kDTypeTraits must be in the order of DType");

template <typename Value, typename Field>
std::optional<DType> find_by(Field DTypeTraits::* field, Value value) {
  const DTypeTraits* row = std::ranges::find(kDTypeTraits, value, field);
  return row != std::end(kDTypeTraits) ? std::optional(row->dtype) : std::nullopt;
}

}  // namespace

std::string_view to_string(DType dtype) {
  return static_cast<int>(dtype) < kDTypeCount ? traits_of(dtype).name : "an unknown type";
}

std::optional<DType> parse_dtype(std::string_view name) {
  return find_by(&DTypeTraits::name, name);
}

std::optional<DType> dtype_with_onnx_code(int64_t code) {
  return find_by(&DTypeTraits::onnx_code, code);
}

DType promote(DType a, DType b) {
  if (a == b) return a;
  const auto rank = [](DType dtype) { return traits_of(dtype).promotion_rank; };
  // Floating types of one rank, as float16 and bfloat16 are, cannot hold each other's values.
  if (rank(a) == rank(b)) return DType::float32;
  const DType low = rank(a) < rank(b) ? a : b;
  const DType high = rank(a) < rank(b) ? b : a;
  // A signed type holds an unsigned one only if it is wider.
  if (is_unsigned(low) && is_signed_integer(high) && item_size(high) <= item_size(low)) {
    return detail::find_dtype(detail::DTypeKind::signed_integer,
                              std::min(2 * traits_of(low).bits, 64));
  }
  return high;
}

}  // namespace upslope
