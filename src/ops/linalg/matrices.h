// What the operators on batches of matrices share.
#pragma once

#include "core/error.h"
#include "ops/dispatch/call.h"

namespace upslope {

// Thrown for a matrix that is singular, or not positive definite.
class LinAlgError : public Error {
 public:
  using Error::Error;
};

// x as float32 or float64, if it is a batch of matrices. `op` starts the message otherwise.
Tensor as_matrices(std::string_view op, const Tensor& x);
// The same, for square matrices.
Tensor as_square_matrices(std::string_view op, const Tensor& x);
// Rounds a result to the type of `input` if that is floating.
Tensor like_input(const Tensor& result, const Tensor& input);

// The size of an axis that decides which operators run. An export must know it.
int64_t fixed_size(std::string_view op, const Tensor& x, int64_t axis);
// The batch axes of x, followed by these two.
Shape with_matrix_shape(const Shape& shape, Dim rows, Dim columns);

Tensor transposed(const Tensor& x);
// The main diagonal of each square matrix, `[..., n]`.
Tensor diagonal_of(const Tensor& x);
// One identity matrix, with the type and the device of x.
Tensor identity_like(const Tensor& x, Dim rows, Dim columns);
// The gap between 1 and the next number in the type in which x is computed.
double epsilon_of(const Tensor& x);

// Whether x has no values, because it is being exported.
inline bool is_exported(const Tensor& x) { return is_traced(known(x)); }

// Calls a composite that exists for its gradient formula, and is in no file.
inline Tensors call_or_expand(const Op& op, const Tensors& inputs, const Attrs& attrs = {}) {
  return is_recorded(inputs) ? call(op, inputs, attrs) : op.body(inputs, attrs);
}

}  // namespace upslope
