#include "ops/linalg/spectra.h"

#include "kernels/cpu/linalg/routines.h"
#include "ops/dispatch/devices.h"
#include "ops/linalg/matrices.h"
#include "ops/linalg/solvers.h"
#include "ops/movement/rearrange.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// A row of values, and a matrix of vectors that has no rows unless the flag `vectors` is set.
TensorTypes spectrum_types(const TensorType& input, const Attrs& attrs) {
  const Dim side = input.shape.back();
  return {{input.dtype, with_matrix_shape(input.shape, 1, side)},
          {input.dtype, with_matrix_shape(input.shape, side * attrs.integer("vectors"), side)}};
}

// No file holds these.
const Op kSymmetricKernelOp{
    .name = "eigh",
    .shape_rule =
        [](std::span<const TensorType> inputs, const Attrs& attrs) {
          const TensorTypes types = spectrum_types(inputs[0], attrs);
          return TensorTypes{types[0], types[1], types[0]};
        },
    .kernel =
        [](const Operands& operands, const Attrs&) {
          return cpu::prepare_for_each_matrix(operands, cpu::decompose_symmetric);
        },
};
const Op kSingularKernelOp{
    .name = "svd",
    .shape_rule =
        [](std::span<const TensorType> inputs, const Attrs& attrs) {
          const TensorTypes types = spectrum_types(inputs[0], attrs);
          return TensorTypes{types[0], types[1], types[1]};
        },
    .kernel =
        [](const Operands& operands, const Attrs&) {
          return cpu::prepare_for_each_matrix(operands, cpu::decompose_singular);
        },
};

Tensors decompose(const Op& kernel, const Tensor& a, bool with_vectors) {
  Tensors results = call(kernel, {&a, 1}, {{"vectors", int64_t{with_vectors ? 1 : 0}}});
  results[0] = squeeze(results[0], {-2});
  return results;
}

Tensor unexported(const char* op, const Tensor& matrices) {
  if (!is_exported(matrices)) return matrices;
  fail("{}: cannot be exported, since it iterates until it converges; compute it outside the model",
       op);
}

Tensor lower_triangle_for(const char* op, const Tensor& a, const std::string& triangle) {
  Tensor matrices = unexported(op, as_square_matrices(op, a));
  if (triangle == "L" || triangle == "l") return matrices;
  if (triangle == "U" || triangle == "u") return transposed(matrices);
  fail("{}: UPLO is 'L' or 'U', not '{}'", op, triangle);
}

Tensors eigh_body(TensorSpan inputs, const Attrs&) {
  const Tensors results = decompose(kSymmetricKernelOp, inputs[0], true);
  return {results[0], clone(transposed(results[1]))};
}

// The kernel takes square matrices, so a tall one is first reduced to its R.
Tensors svd_body(TensorSpan inputs, const Attrs& attrs) {
  const Tensor& a = inputs[0];
  const int64_t rows = a.size(-2);
  const int64_t side = a.size(-1);
  if (rows < side) {
    const Tensors flipped = svd_body(Tensors{transposed(a)}, attrs);
    return {flipped[0], clone(transposed(flipped[2])), clone(transposed(flipped[1]))};
  }
  if (rows == side) {
    const Tensors results = decompose(kSingularKernelOp, a, true);
    return {results[0], clone(transposed(results[1])), results[2]};
  }
  const Tensors factors = kQrOp.body(inputs, attrs);
  const Tensor& q = factors[0];
  const Tensors results = decompose(kSingularKernelOp, narrow(factors[1], -2, 0, side), true);
  const Tensor u = matmul(narrow(q, -1, 0, side), transposed(results[1]));
  return {results[0], cat({u, narrow(q, -1, side, q.dim(-1) - side)}, -1), results[2]};
}

// S, U and Vh.
Tensors decompose_singular(const Tensor& matrices, bool complete) {
  return call_or_expand(kSvdOp, {matrices}, {{"complete", int64_t{complete ? 1 : 0}}});
}

Tensor is_significant(const Tensor& values, const Tensor& atol, const Tensor& rtol) {
  const Tensor largest = narrow(values, -1, 0, std::min<int64_t>(values.size(-1), 1));
  return gt(values, maximum(unsqueeze(atol, -1), unsqueeze(rtol, -1) * largest));
}

Tensors pinv_body(TensorSpan inputs, const Attrs&) {
  const Tensors parts = decompose_singular(inputs[0], false);
  const Tensor inverses = where(is_significant(parts[0], inputs[1], inputs[2]), 1 / parts[0], 0);
  return {matmul(transposed(parts[2]) * unsqueeze(inverses, -2), transposed(parts[1]))};
}

// The matrices, atol and rtol, in one type and on one device, with the defaults filled in.
Tensors with_tolerances(const char* op, const Tensor& a, const Tensor& atol, const Tensor& rtol,
                        bool hermitian) {
  Tensor matrices = unexported(op, hermitian ? as_square_matrices(op, a) : as_matrices(op, a));
  if (hermitian) matrices = tril(matrices, 0) + transposed(tril(matrices, -1));
  const auto typed = [&](const Tensor& x) {
    return to_device(cast(x.detach(), matrices.dtype()), device_of(a));
  };
  const Tensor absolute = typed(atol.defined() ? atol : 0);
  if (rtol.defined()) return {matrices, absolute, typed(rtol)};
  const double usual = epsilon_of(matrices) * static_cast<double>(std::max(a.size(-2), a.size(-1)));
  return {matrices, absolute, where(gt(absolute, 0), 0, typed(usual))};
}

}  // namespace

const Op kEighOp{.name = "eigh", .body = eigh_body};
const Op kSvdOp{.name = "svd", .body = svd_body};
const Op kPinvOp{.name = "pinv", .min_inputs = 3, .body = pinv_body};

Tensors eigh(const Tensor& a, const std::string& triangle) {
  const Tensors results = call_or_expand(kEighOp, {lower_triangle_for("eigh", a, triangle)});
  return {like_input(results[0], a), like_input(results[1], a)};
}

Tensor eigvalsh(const Tensor& a, const std::string& triangle) {
  const Tensor matrices = lower_triangle_for("eigvalsh", a, triangle);
  if (is_recorded({&a, 1})) return eigh(a, triangle)[0];  // the gradient needs the vectors
  return like_input(decompose(kSymmetricKernelOp, matrices, false)[0], a);
}

Tensors svd(const Tensor& a, bool full_matrices) {
  const Tensors parts = decompose_singular(unexported("svd", as_matrices("svd", a)), full_matrices);
  return {like_input(parts[1], a), like_input(parts[0], a), like_input(parts[2], a)};
}

Tensor svdvals(const Tensor& a) {
  Tensor matrices = unexported("svdvals", as_matrices("svdvals", a));
  if (is_recorded({&a, 1})) return svd(a, false)[1];  // the gradient needs the vectors
  if (a.size(-2) < a.size(-1)) matrices = transposed(matrices);
  if (a.size(-2) != a.size(-1)) matrices = factor_qr(matrices).r;
  return like_input(decompose(kSingularKernelOp, matrices, false)[0], a);
}

Tensor pinv(const Tensor& a, const Tensor& atol, const Tensor& rtol, bool hermitian) {
  return like_input(call_or_expand(kPinvOp, with_tolerances("pinv", a, atol, rtol, hermitian))[0],
                    a);
}

Tensor matrix_rank(const Tensor& a, const Tensor& atol, const Tensor& rtol, bool hermitian) {
  const Tensors inputs = with_tolerances("matrix_rank", a.detach(), atol, rtol, hermitian);
  return sum(is_significant(svdvals(inputs[0]), inputs[1], inputs[2]), {-1});
}

}  // namespace upslope
