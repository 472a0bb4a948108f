#include "ops/gemm/rotary.h"

#include "core/dtype.h"
#include "core/error.h"
#include "kernels/cpu/decoder/row_kernels.h"
#include "ops/creation.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

TensorTypes shape_rule(std::span<const TensorType> inputs, const Attrs&) {
  const auto& [dtype, x] = inputs[0];
  const Shape& table = inputs[1].shape;
  if (x.size() != 4 || !is_floating(dtype) || table.size() != 2 || inputs[1].dtype != dtype ||
      inputs[2].dtype != dtype || !may_be_equal(table, inputs[2].shape) ||
      surely_less(x[3], 2 * table[1])) {
    fail("rotary_embedding: tables of {} {} and {} {} do not fit heads of {} {}", inputs[1].dtype,
         table, inputs[2].dtype, inputs[2].shape, dtype, x);
  }
  const Shape tokens{x[0], x[2]};
  if (inputs[3].dtype != DType::int64 || inputs[3].rank() != 2 ||
      !may_be_equal(broadcast_shapes("rotary_embedding", inputs[3].shape, tokens), tokens))
    fail("rotary_embedding: the positions {} do not fit {} tokens", inputs[3].shape, tokens);
  return {inputs[0]};
}

// Nothing fuses a body, so this is written as few launches.
Tensors body(TensorSpan inputs, const Attrs& attrs) {
  // A negative index would count from the end, so it is replaced by one that is refused.
  static const auto refuse_negative =
      make_program<2>("where", [](const Expr& index, const Expr& end) {
        return scalar::where(scalar::lt(index, 0), end, index);
      });
  static const auto rotate = make_program<5>(
      "rotate", [](const Expr& own, const Expr& other, const Expr& sign, const Expr& cosine,
                   const Expr& sine) { return own * cosine + other * sign * sine; });
  const Tensor& x = inputs[0];
  const bool is_interleaved = attrs.integer("interleaved") != 0;
  const Dim pairs = inputs[1].dim(1);
  const int64_t pair_axis = is_interleaved ? 4 : 3;
  const Tensor positions =
      elementwise(refuse_negative, {inputs[3], size_tensor(inputs[1].dim(0))}, DType::int64);
  const auto rows_of = [&](const Tensor& table) {
    return unsqueeze(unsqueeze(index_select(table, 0, positions), 1), pair_axis);
  };
  const Tensor split =
      split_axis(narrow(x, 3, 0, 2 * pairs), 3, is_interleaved ? Shape{pairs, 2} : Shape{2, pairs});
  const Tensor signs = along_axis(tensor<float>({-1, 1}), pair_axis, 5);
  const Tensor rotated = flatten(
      elementwise(rotate,
                  {split, flip(split, pair_axis), signs, rows_of(inputs[1]), rows_of(inputs[2])},
                  x.dtype()),
      3);
  if (2 * pairs == x.dim(3)) return {rotated};
  return {cat({rotated, narrow(x, 3, 2 * pairs, x.dim(3) - 2 * pairs)}, 3)};
}

const Op kRotaryEmbeddingOp{
    .name = "rotary_embedding",
    .min_inputs = 4,
    .attributes = {"interleaved"},
    .shape_rule = shape_rule,
    .body = body,
    .kernel =
        [](const Operands& operands, const Attrs& attrs) {
          return cpu::prepare_rotary_embedding(operands, attrs.integer("interleaved") != 0);
        },
    // As the heads of a projection lie.
    .output_order =
        [](std::span<const Layout> inputs, const Ints&, const Attrs&) {
          return inputs[0].strides[1] < inputs[0].strides[2] ? Ints{0, 2, 1, 3} : Ints{0, 1, 2, 3};
        },
};
const OpRegistration kRegistration{&kRotaryEmbeddingOp};

}  // namespace

Tensor rotary_embedding(const Tensor& x, const Tensor& cosines, const Tensor& sines,
                        const Tensor& positions, bool is_interleaved) {
  return call_one(
      kRotaryEmbeddingOp,
      {x, cast(cosines, x.dtype()), cast(sines, x.dtype()), cast(positions, DType::int64)},
      {{"interleaved", int64_t{is_interleaved ? 1 : 0}}});
}

}  // namespace upslope
