#include "bindings/operator_traits.h"

#include <algorithm>
#include <initializer_list>

namespace upslope::python {
namespace {

bool is_among(std::string_view op, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, op) != names.end();
}

}  // namespace

ResultOrder result_order_of(std::string_view op, ResultOrder usual) {
  const bool converts =
      is_among(op, {"as_tensor", "bfloat16", "bool", "byte", "cpu", "cuda", "double", "float",
                    "half", "int", "long", "short", "to", "type", "type_as"});
  if (converts || is_among(op, {"argsort", "clone", "dropout", "flip", "sort"}))
    return ResultOrder::like_inputs;
  if (is_among(op, {"batch_norm", "group_norm", "rms_norm"}))
    return ResultOrder::channels_last_like_first;
  if (op == "scaled_dot_product_attention") return ResultOrder::like_inputs_with_dense_rows;
  if (op == "cat") return ResultOrder::channels_last_like_all;
  return op == "masked_fill" ? ResultOrder::row_major : usual;
}

bool allows_writes_after(std::string_view op) {
  return op.find("max_pool") != std::string_view::npos ||
         is_among(op, {"cross_entropy", "einsum", "expm1", "in_projection", "reciprocal", "rsqrt",
                       "tan"});
}

bool allows_writes_to_strided_batches(std::string_view op) {
  return is_among(op, {"linear", "matmul"});
}

}  // namespace upslope::python
