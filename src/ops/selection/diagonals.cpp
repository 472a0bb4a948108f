#include "ops/selection/diagonals.h"

#include "core/error.h"
#include "ops/creation.h"
#include "ops/movement/movement.h"
#include "ops/selection/arrangement.h"
#include "ops/selection/strided.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// The row and the column at which a diagonal starts.
Shape diagonal_start(int64_t offset) { return {max(0 - Dim(offset), 0), max(offset, 0)}; }

}  // namespace

Tensor diagonal(const Tensor& x, int64_t offset, int64_t row_axis, int64_t column_axis) {
  const Tensor matrices = move_axes("diagonal", x, {row_axis, column_axis}, {0, 1});
  const Shape starts = diagonal_start(offset);
  const Dim length = max(min(matrices.dim(0) - starts[0], matrices.dim(1) - starts[1]), 0);
  const Attrs attrs{{"starts", starts},
                    {"shape", Shape{length}},
                    {"steps", Shape{1, 1}},
                    {"overlaps", int64_t{0}}};
  return movedim(call_one(kStridedOp, {matrices}, attrs), 0, -1);
}

Tensor diag_embed(const Tensor& x, int64_t offset, int64_t row_axis, int64_t column_axis) {
  if (x.rank() == 0) fail("diag_embed: needs at least one axis");
  const Shape corner = diagonal_start(offset);
  const Dim side = x.dim(-1) + corner[0] + corner[1];
  const Tensor vectors = movedim(x, -1, 0);
  Shape shape = vectors.shape();
  shape[0] = side;
  shape.insert(0, side);
  const Tensor positions = arange(x.dim(-1));
  const Tensors places{positions + corner[0].number(), positions + corner[1].number()};
  const Tensor matrices =
      scatter_slices(repeated(0, shape, x.dtype()), places, vectors, Combine::replace);
  return move_axes("diag_embed", matrices, {0, 1}, {row_axis, column_axis});
}

Tensor diag(const Tensor& x, int64_t offset) {
  if (x.rank() == 1) return diag_embed(x, offset, 0, 1);
  if (x.rank() != 2) fail("diag: needs a vector or a matrix, not {}; see diagonal", x.shape());
  return clone(diagonal(x, offset, 0, 1));
}

}  // namespace upslope
