#include "ops/linalg/matrices.h"

#include "core/dtype.h"
#include "ops/creation.h"
#include "ops/dispatch/devices.h"
#include "ops/selection/diagonals.h"
#include "upslope/ops.h"

namespace upslope {

Tensor as_matrices(std::string_view op, const Tensor& x) {
  if (x.rank() < 2) fail("{}: needs a matrix or a batch of matrices, not {}", op, x.shape());
  return cast(x, compute_type(floating_type(x.dtype())));
}

Tensor as_square_matrices(std::string_view op, const Tensor& x) {
  Tensor matrices = as_matrices(op, x);
  if (surely_differ(x.dim(-2), x.dim(-1)))
    fail("{}: the matrices {} are not square", op, x.shape());
  return matrices;
}

Tensor like_input(const Tensor& result, const Tensor& input) {
  return is_floating(input.dtype()) ? cast(result, input.dtype()) : result;
}

int64_t fixed_size(std::string_view op, const Tensor& x, int64_t axis) {
  if (is_traced(x) && !x.dim(axis).is_number()) {
    fail("{}: cannot export matrices of the dynamic size '{}'; only batch axes may be dynamic", op,
         x.dim(axis));
  }
  return x.size(axis);
}

Shape with_matrix_shape(const Shape& shape, Dim rows, Dim columns) {
  Shape result = shape;
  result[result.size() - 2] = rows;
  result.back() = columns;
  return result;
}

Tensor transposed(const Tensor& x) { return transpose(x, -2, -1); }

Tensor diagonal_of(const Tensor& x) { return diagonal(x, 0, -2, -1); }

Tensor identity_like(const Tensor& x, Dim rows, Dim columns) {
  return to_device(eye(rows, columns, x.dtype()), device_of(x));
}

double epsilon_of(const Tensor& x) { return x.dtype() == DType::float64 ? 0x1p-52 : 0x1p-23; }

}  // namespace upslope
