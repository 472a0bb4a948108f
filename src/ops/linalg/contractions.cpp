#include "ops/linalg/contractions.h"

#include <algorithm>

#include "core/dtype.h"
#include "core/error.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gemm/products.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

bool is_plain_number(const Tensor& x, double value) {
  return x.impl().is_number && !is_traced(x) && x.item() == value;
}

// beta * x + alpha * product, rounded once.
Tensor accumulated(const char* op, const Tensor& x, const Tensor& product, const Tensor& beta,
                   const Tensor& alpha) {
  static const auto program = make_program<4>(
      "addmm", [](const Expr& base, const Expr& term, const Expr& b, const Expr& a) {
        return scalar::where(scalar::eq(b, 0), 0, base) * b + term * a;
      });
  if (!may_be_equal(broadcast_shapes(op, x.shape(), product.shape()), product.shape()))
    fail("{}: the input {} does not broadcast to the product's {}", op, x.shape(), product.shape());
  if (is_plain_number(beta, 1) && is_plain_number(alpha, 1)) return x + product;
  const Tensors operands{x, product, beta, alpha};
  const DType dtype = result_type(operands);
  return elementwise(program, operands, compute_type(dtype), dtype);
}

Tensor with_rank(Tensor x, int64_t rank) {
  while (x.rank() < rank) x = unsqueeze(x, 0);
  return x;
}

// The axes that are not among `summed`.
Ints other_axes(const Tensor& x, const Ints& summed) {
  const Ints sorted = wrap_axes("tensordot", summed, x.rank());
  Ints others;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (!std::ranges::binary_search(sorted, axis)) others.push_back(axis);
  }
  return others;
}

Shape sizes_along(const Tensor& x, const Ints& axes) {
  Shape sizes;
  for (const int64_t axis : axes) sizes.push_back(x.dim(axis));
  return sizes;
}

// A matrix whose rows are the axes `kept`, and whose columns are the axes `summed`.
Tensor as_rows(const Tensor& x, Ints kept, const Ints& summed, const Shape& summed_sizes) {
  Shape shape = sizes_along(x, kept);
  const Dim rows = product(shape);
  shape.append(summed_sizes.begin(), summed_sizes.end());
  kept.append(summed.begin(), summed.end());
  return reshape(expand(permute(x, kept), shape), {rows, product(summed_sizes)});
}

}  // namespace

Tensor addmm(const Tensor& x, const Tensor& a, const Tensor& b, const Tensor& beta,
             const Tensor& alpha) {
  // linear() adds a bias as it multiplies.
  if (a.rank() == 2 && b.rank() == 2 && x.shape() == Shape{b.dim(1)} && a.dim(1) == b.dim(0) &&
      is_plain_number(beta, 1) && is_plain_number(alpha, 1)) {
    return linear(a, transpose(b, 0, 1), x);
  }
  return accumulated("addmm", x, mm(a, b), beta, alpha);
}

Tensor baddbmm(const Tensor& x, const Tensor& a, const Tensor& b, const Tensor& beta,
               const Tensor& alpha) {
  return accumulated("baddbmm", x, bmm(a, b), beta, alpha);
}

Tensor addbmm(const Tensor& x, const Tensor& a, const Tensor& b, const Tensor& beta,
              const Tensor& alpha) {
  if (a.rank() != 3 || b.rank() != 3 || surely_differ(a.dim(0), b.dim(0)) ||
      surely_differ(a.dim(2), b.dim(1))) {
    fail("addbmm: needs [b, m, k] and [b, k, n], not {} and {}", a.shape(), b.shape());
  }
  return accumulated("addbmm", x, tensordot(a, b, {0, 2}, {0, 1}), beta, alpha);
}

Tensor addmv(const Tensor& x, const Tensor& a, const Tensor& b, const Tensor& beta,
             const Tensor& alpha) {
  return accumulated("addmv", x, mv(a, b), beta, alpha);
}

Tensor addr(const Tensor& x, const Tensor& a, const Tensor& b, const Tensor& beta,
            const Tensor& alpha) {
  return accumulated("addr", x, outer(a, b), beta, alpha);
}

Tensor mv(const Tensor& a, const Tensor& b) {
  if (a.rank() == 2 && b.rank() == 1) return matmul(a, b);
  fail("mv: needs a matrix and a vector, not {} and {}; use matmul", a.shape(), b.shape());
}

Tensor inner(const Tensor& a, const Tensor& b) {
  if (a.rank() == 0 || b.rank() == 0) return a * b;
  if (surely_differ(a.dim(-1), b.dim(-1)))
    fail("inner: the last axes of {} and {} differ in size", a.shape(), b.shape());
  return tensordot(a, b, {-1}, {-1});
}

Tensor tensordot(const Tensor& a, const Tensor& b, const Ints& axes_of_a, const Ints& axes_of_b) {
  if (axes_of_a.size() != axes_of_b.size())
    fail("tensordot: the lists of axes {} and {} differ in length", axes_of_a, axes_of_b);
  const Ints left = other_axes(a, axes_of_a);
  const Ints right = other_axes(b, axes_of_b);
  const Shape summed =
      broadcast_shapes("tensordot", sizes_along(a, axes_of_a), sizes_along(b, axes_of_b));
  Shape shape = sizes_along(a, left);
  for (const int64_t axis : right) shape.push_back(b.dim(axis));
  return reshape(matmul(as_rows(a, left, axes_of_a, summed),
                        transpose(as_rows(b, right, axes_of_b, summed), 0, 1)),
                 shape);
}

Tensor kron(const Tensor& a, const Tensor& b) {
  Tensor blocks = with_rank(a, b.rank());
  Tensor within = with_rank(b, a.rank());
  Shape shape = blocks.shape();
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    shape[axis] = shape[axis] * within.dim(axis);
    blocks = unsqueeze(blocks, axis + 1);
    within = unsqueeze(within, axis);
  }
  return reshape(blocks * within, shape);
}

Tensor cross(const Tensor& a, const Tensor& b, std::optional<int64_t> axis) {
  static const auto program = make_program<4>(
      "cross",
      [](const Expr& p, const Expr& q, const Expr& r, const Expr& s) { return p * q - r * s; });
  for (int64_t each = 0; !axis && each < a.rank(); ++each) {
    if (!surely_differ(a.dim(each), 3)) axis = each;
  }
  if (a.rank() != b.rank() || !axis || surely_differ(a.dim(*axis), 3) ||
      surely_differ(b.dim(*axis), 3)) {
    fail("cross: {} and {} need as many axes, and a size of 3 along dim", a.shape(), b.shape());
  }
  const DType dtype = result_type(Tensors{a, b});
  const std::vector<Tensor> u = split(a, {1, 1, 1}, *axis);
  const std::vector<Tensor> v = split(b, {1, 1, 1}, *axis);
  const auto component = [&](int i, int j) {
    return elementwise(program, {u[i], v[j], u[j], v[i]}, dtype);
  };
  return cat({component(1, 2), component(2, 0), component(0, 1)}, *axis);
}

}  // namespace upslope
