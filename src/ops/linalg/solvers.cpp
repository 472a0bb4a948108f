#include "ops/linalg/solvers.h"

#include <cmath>

#include "core/dtype.h"
#include "core/jit_tracer.h"
#include "core/meta_device.h"
#include "ops/checks.h"
#include "ops/linalg/matrices.h"
#include "ops/movement/movement.h"
#include "ops/reduce/sequences.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

constexpr const char* kSingular =
    "a matrix is singular, since its pivot {} is 0; use lstsq or pinv, or add to its diagonal";

// `is_bad` is [..., n].
Tensor status_of(const Tensor& is_bad) {
  const Tensor good = sum(eq(cumsum(is_bad, -1, {}), 0), {-1});
  return cast(remainder(good + 1, is_bad.size(-1) + 1), DType::int32);
}

Tensor singular_status(const LuFactors& factors) {
  return status_of(eq(diagonal_of(factors.packed), 0));
}

// Jitted code makes the check too, and throws a plain Error. An export makes none.
Tensor checked(const char* op, const WithStatus& attempt, const char* message) {
  const Tensor& status = attempt.status;
  const auto describe = [&] { return fmt::format("{}: {}", op, message); };
  if (!has_values(status)) {
    check_range(status, -INFINITY, 0, describe);
  } else if (!is_empty(status) && !is_meta(status)) {
    const double place = amax(status).item();
    if (place > 0) throw LinAlgError(fmt::format(fmt::runtime(describe()), place));
  }
  return attempt.result;
}

Tensor with_batch(const Tensor& x, const Shape& shape) {
  const Shape wanted = with_matrix_shape(shape, x.dim(-2), x.dim(-1));
  return wanted == x.shape() ? x : expand(x, wanted);
}

// A X = B, in one type. X A = B is transposed into that form.
struct LinearSystem {
  LinearSystem(const char* op, const Tensor& given_a, const Tensor& given_b, bool left)
      : dtype(floating_type(promote(given_a.dtype(), given_b.dtype()))),
        is_left(left),
        a(cast(as_square_matrices(op, given_a), compute_type(dtype))),
        b(cast(as_matrices(op, given_b), compute_type(dtype))) {
    if (surely_differ(fixed_size(op, a, -1), b.dim(left ? -2 : -1))) {
      fail("{}: the shapes {} and {} do not fit {}", op, a.shape(), b.shape(),
           left ? "A @ X = B" : "X @ A = B");
    }
    shape = broadcast_shapes(op, with_matrix_shape(a.shape(), 1, 1),
                             with_matrix_shape(b.shape(), 1, 1));
    if (!left) std::tie(a, b) = std::pair(transposed(a), transposed(b));
  }

  // Gives `solve` right-hand sides whose batch A broadcasts to. If one matrix serves a whole batch,
  // that is folded into columns, so that no gradient holds a copy of the matrix for each.
  Tensor solution(FunctionRef<Tensor(const Tensor&)> solve) const {
    Tensor x;
    if (a.rank() == 2 && b.rank() > 2) {
      const Tensor columns = movedim(b, -2, 0);
      x = movedim(reshape(solve(flatten(columns, 1)), columns.shape()), 0, -2);
    } else {
      x = solve(with_batch(b, shape));
    }
    return cast(is_left ? x : transposed(x), dtype);
  }

  DType dtype;
  bool is_left;
  Tensor a;
  Tensor b;
  Shape shape;
};

bool holds_vectors(const Tensor& a, const Tensor& b) {
  const Shape shape = a.shape();
  return b.rank() == 1 ||
         (b.rank() + 1 == a.rank() && may_be_equal(b.shape(), {shape.begin(), shape.end() - 1}));
}

WithStatus solve_system(const char* op, const Tensor& a, const Tensor& b, bool left) {
  const LinearSystem system(op, a, b, left);
  const LuFactors factors = factor_lu(system.a.detach());
  const Tensor x = system.solution([&](const Tensor& sides) {
    const auto fit = [&](const Tensor& part) { return with_batch(part, sides.shape()); };
    return solve_factored(fit(system.a), sides,
                          {fit(factors.packed), fit(factors.order), fit(factors.sign)}, false);
  });
  return {x, singular_status(factors)};
}

Tensors factored_solve_body(TensorSpan inputs, const Attrs& attrs) {
  const Tensor& b = inputs[1];
  const Tensor& order = inputs[3];
  if (attrs.integer("transposed") == 0) {
    const Tensor halfway = substitute(inputs[2], take_rows(b, order), false, true);
    return {substitute(inputs[2], halfway, true, false)};
  }
  const Tensor packed = transposed(inputs[2]);
  const Tensor permuted = substitute(packed, substitute(packed, b, false, false), true, true);
  return {take_rows(permuted, argsort(order, -2, order.dim(-2), /*descending=*/false))};
}

Tensors qr_body(TensorSpan inputs, const Attrs& attrs) {
  const Tensor& a = inputs[0];
  const auto [v, t, r] = factor_qr(a);
  const Dim width = a.dim(attrs.integer("complete") != 0 ? -2 : -1);
  const Tensor reflected = matmul(v, matmul(t, transposed(narrow(v, -2, 0, width))));
  return {identity_like(a, a.dim(-2), width) - reflected, pad_axis(r, -2, 0, width - a.dim(-1))};
}

}  // namespace

const Op kTriangularSolveOp{
    .name = "solve_triangular",
    .min_inputs = 2,
    .body = [](TensorSpan inputs, const Attrs& attrs) -> Tensors {
      return {substitute(inputs[0], inputs[1], attrs.integer("upper") != 0,
                         attrs.integer("unit") != 0)};
    },
};
const Op kFactoredSolveOp{.name = "solve", .min_inputs = 5, .body = factored_solve_body};
const Op kLogDeterminantOp{
    .name = "slogdet",
    .min_inputs = 4,
    .body = [](TensorSpan inputs, const Attrs&) -> Tensors {
      return {sum(log(abs(diagonal_of(inputs[1]))), {-1})};
    },
};
const Op kLuOp{
    .name = "lu",
    .min_inputs = 2,
    .body = [](TensorSpan inputs, const Attrs&) { return Tensors{clone(inputs[1])}; },
};
const Op kCholeskyOp{
    .name = "cholesky",
    .body = [](TensorSpan inputs, const Attrs&) { return Tensors{factor_cholesky(inputs[0])}; },
};
const Op kQrOp{.name = "qr", .body = qr_body};

Tensor solve_factored(const Tensor& a, const Tensor& b, const LuFactors& factors, bool transposes) {
  return call_or_expand(kFactoredSolveOp, {a, b, factors.packed, factors.order, factors.sign},
                        {{"transposed", int64_t{transposes ? 1 : 0}}})[0];
}

WithStatus try_solve(const Tensor& a, const Tensor& b, bool left) {
  if (!holds_vectors(a, b)) return solve_system("solve", a, b, left);
  const int64_t axis = left ? -1 : -2;
  const auto [x, status] = solve_system("solve", a, unsqueeze(b, axis), left);
  return {squeeze(x, {axis}), status};
}

Tensor solve(const Tensor& a, const Tensor& b, bool left) {
  return checked("solve", try_solve(a, b, left), kSingular);
}

Tensor solve_triangular(const Tensor& a, const Tensor& b, bool upper, bool left,
                        bool unitriangular) {
  const LinearSystem system("solve_triangular", a, b, left);
  return system.solution([&](const Tensor& sides) {
    return call_or_expand(
        kTriangularSolveOp, {with_batch(system.a, sides.shape()), sides},
        {{"upper", int64_t{upper == left ? 1 : 0}}, {"unit", int64_t{unitriangular ? 1 : 0}}})[0];
  });
}

Tensor inv(const Tensor& a) {
  const Tensor matrices = as_square_matrices("inv", a);
  const Tensor identity = identity_like(matrices, a.dim(-1), a.dim(-1));
  return like_input(checked("inv", solve_system("inv", matrices, identity, true), kSingular), a);
}

WithStatus try_cholesky(const Tensor& a, bool upper) {
  const Tensor matrices = as_square_matrices("cholesky", a);
  fixed_size("cholesky", a, -1);
  const Tensor lower = call_or_expand(kCholeskyOp, {upper ? transposed(matrices) : matrices})[0];
  return {like_input(upper ? transposed(lower) : lower, a),
          status_of(logical_not(gt(diagonal_of(lower.detach()), 0)))};
}

Tensor cholesky(const Tensor& a, bool upper) {
  return checked("cholesky", try_cholesky(a, upper),
                 "a matrix is not positive definite, in its leading minor of order {}; add a small "
                 "number to its diagonal");
}

Tensors slogdet(const Tensor& a) {
  const Tensor matrices = as_square_matrices("slogdet", a);
  fixed_size("slogdet", a, -1);
  const auto [packed, order, parity] = factor_lu(matrices.detach());
  const Tensor signs = prod(sign(diagonal_of(packed)), {-1}) * squeeze(parity, {-2, -1});
  const Tensor size = call_or_expand(kLogDeterminantOp, {matrices, packed, order, parity})[0];
  return {like_input(signs, a), like_input(size, a)};
}

Tensors lu_with_gradient(const Tensor& a) {
  const Tensor matrices = as_square_matrices("lu", a);
  fixed_size("lu", a, -1);
  const LuFactors factors = factor_lu(matrices.detach());
  const Tensors packed =
      call_or_expand(kLuOp, {take_rows(matrices, factors.order), factors.packed});
  return {like_input(packed[0], a), squeeze(factors.order, {-1}), singular_status(factors)};
}

// The columns of a wide matrix beyond the first square are only projected onto Q.
Tensors qr(const Tensor& a, const std::string& mode) {
  if (mode != "reduced" && mode != "complete" && mode != "r")
    fail("qr: the mode is 'reduced', 'complete' or 'r', not '{}'", mode);
  const Tensor matrices = as_matrices("qr", a);
  const int64_t columns = fixed_size("qr", a, -1);
  const int64_t side = std::min(fixed_size("qr", a, -2), columns);
  const Tensors square = call_or_expand(kQrOp, {narrow(matrices, -1, 0, side)},
                                        {{"complete", int64_t{mode == "complete" ? 1 : 0}}});
  const Tensor& q = square[0];
  Tensor r = square[1];
  if (side < columns)
    r = cat({r, matmul(transposed(q), narrow(matrices, -1, side, columns - side))}, -1);
  return {like_input(mode == "r" ? narrow(flatten(q.detach()), 0, 0, 0) : q, a), like_input(r, a)};
}

}  // namespace upslope
