// The gradients of solves, factorizations and distances.
#include "autograd/gradients.h"
#include "ops/gemm/determinant.h"
#include "ops/linalg/distances.h"
#include "ops/linalg/matrices.h"
#include "ops/linalg/solvers.h"
#include "ops/linalg/spectra.h"
#include "ops/movement/rearrange.h"
#include "ops/selection/diagonals.h"
#include "upslope/ops.h"

namespace upslope::autograd {
namespace {

// A number for each matrix, shaped to multiply it.
Tensor for_each_matrix(const Tensor& numbers) { return unsqueeze(unsqueeze(numbers, -1), -1); }

// The lower triangle, mirrored over the upper one.
Tensor mirrored(const Tensor& x) { return tril(x, 0) + transposed(tril(x, -1)); }

LuFactors saved_factors(const Step& step, size_t first) {
  return {step.saved(first), step.saved(first + 1), step.saved(first + 2)};
}

Tensor inverse_transposed(const Tensor& a, const LuFactors& factors) {
  const Tensor identity = expand(identity_like(a, a.dim(-1), a.dim(-1)), a.shape());
  return solve_factored(a, identity, factors, /*transposes=*/true);
}

Tensors differentiate_triangular_solve(const Call& call) {
  const auto backward = [upper = call.attrs.integer("upper") != 0,
                         unit = call.attrs.integer("unit")](const Step& step) -> Tensors {
    const Tensor of_b =
        solve_triangular(transposed(step.saved(0)), step.grad(), !upper, true, unit != 0);
    if (!step.needs[0]) return {{}, of_b};
    const Tensor whole = matmul(-of_b, transposed(step.saved(1)));
    return {upper ? triu(whole, unit) : tril(whole, -unit), of_b};
  };
  const Tensors x = call.run();
  return call.record("SolveTriangularFunction", x,
                     {call.inputs[0], call.inputs[0].requires_grad() ? x[0] : Tensor()}, backward);
}

// Backward solves with the same factors, at every order.
Tensors differentiate_factored_solve(const Call& call) {
  const auto backward = [flips = call.attrs.integer("transposed") != 0](const Step& step) {
    Tensors gradients(step.needs.size());
    gradients[1] = solve_factored(step.saved(0), step.grad(), saved_factors(step, 2), !flips);
    if (step.needs[0]) {
      const Tensor whole = matmul(-gradients[1], transposed(step.saved(1)));
      gradients[0] = flips ? transposed(whole) : whole;
    }
    return gradients;
  };
  const Tensors x = call.run();
  const TensorSpan in = call.inputs;
  return call.record("SolveFunction", x,
                     {in[0], in[0].requires_grad() ? x[0] : Tensor(), in[2], in[3], in[4]},
                     backward);
}

Tensors differentiate_log_determinant(const Call& call) {
  const auto backward = [](const Step& step) {
    Tensors gradients(step.needs.size());
    gradients[0] =
        for_each_matrix(step.grad()) * inverse_transposed(step.saved(0), saved_factors(step, 1));
    return gradients;
  };
  return call.record("SlogdetFunction", call.run(), {call.inputs.begin(), call.inputs.end()},
                     backward);
}

// The cofactors are det(A) times the transposed inverse. That product stays accurate as A becomes
// singular if both come from the same pivots, in which a tiny number stands for 0.
Tensors differentiate_determinant(const Call& call) {
  const auto backward = [](const Step& step) -> Tensors {
    const Tensor a = step.saved(0);
    if (a.size(-1) == 0) return {Tensor()};
    LuFactors factors = factor_lu(a.detach());
    const Tensor found = diagonal_of(factors.packed);
    const Tensor largest = amax(abs(found), {-1}, /*keepdim=*/true);
    const Tensor tiny = where(eq(largest, 0), 1, largest) * epsilon_of(a);
    const Tensor added = where(eq(found, 0), tiny, 0);
    factors.packed = factors.packed + diag_embed(added, 0, -2, -1);
    Tensor determinant = for_each_matrix(prod(found + added, {-1})) * factors.sign;
    if (is_grad_enabled()) {
      const Tensor recorded = for_each_matrix(step.saved(1));
      determinant = determinant + (recorded - recorded.detach());
    }
    return {for_each_matrix(step.grad()) * determinant * inverse_transposed(a, factors)};
  };
  const Tensors result = call.run();
  return call.record("DetFunction", result, {call.inputs[0], result[0]}, backward);
}

Tensors differentiate_lu(const Call& call) {
  const auto backward = [](const Step& step) -> Tensors {
    const Tensor flipped = transposed(step.saved(0));  // L^T above the diagonal, and U^T
    const Tensor of_lower = tril(step.grad(), -1);
    const Tensor middle = tril(matmul(triu(flipped, 1), of_lower), -1) + of_lower +
                          triu(matmul(triu(step.grad(), 0), tril(flipped, 0)), 0);
    const Tensor left = solve_triangular(flipped, middle, true, true, /*unitriangular=*/true);
    return {solve_triangular(flipped, left, false, /*left=*/false, false), {}};
  };
  const Tensors packed = call.run();
  return call.record("LuFunction", packed, packed, backward);
}

Tensors differentiate_cholesky(const Call& call) {
  const auto backward = [](const Step& step) -> Tensors {
    const Tensor lower = step.saved(0);
    const Tensor middle = mirrored(matmul(transposed(lower), step.grad())) * 0.5;
    const Tensor left = solve_triangular(transposed(lower), middle, true, true, false);
    return {solve_triangular(lower, left, false, /*left=*/false, false)};
  };
  const Tensors lower = call.run();
  return call.record("CholeskyFunction", lower, lower, backward);
}

// That output's gradient, or zeros if nothing used it.
Tensor gradient_or_zeros(const Step& step, size_t output) {
  if (step.grads[output].defined()) return step.grads[output];
  const Tensor like = step.saved(output);
  return expand(to_device(zeros({}, like.dtype()), like.device()), like.shape());
}

Tensors differentiate_qr(const Call& call) {
  const auto backward = [](const Step& step) -> Tensors {
    const Tensor q = step.saved(0);
    const Tensor r = step.saved(1);
    if (r.size(-2) != r.size(-1))
      fail("qr: the mode 'complete' has no gradient for tall matrices; use 'reduced'");
    const Tensor of_q = gradient_or_zeros(step, 0);
    const Tensor m =
        matmul(r, transposed(gradient_or_zeros(step, 1))) - matmul(transposed(of_q), q);
    return {solve_triangular(transposed(r), of_q + matmul(q, mirrored(m)), false, false, false)};
  };
  const Tensors factors = call.run();
  return call.record("QrFunction", factors, factors, backward);
}

// How a gradient turns orthonormal columns among themselves: the skew part of V^T G, divided by
// the gaps between the values. A pair that is not turned adds 0, even if its values are equal.
Tensor turning(const Tensor& vectors, const Tensor& gradient, const Tensor& values) {
  const Tensor inner = matmul(transposed(vectors), gradient);
  const Tensor skew = inner - transposed(inner);
  const Tensor gaps = unsqueeze(values, -2) - unsqueeze(values, -1);
  return skew / where(logical_and(eq(gaps, 0), eq(skew, 0)), 1, gaps);
}

Tensors differentiate_eigh(const Call& call) {
  const auto backward = [](const Step& step) -> Tensors {
    const Tensor v = step.saved(1);
    Tensor middle = diag_embed(gradient_or_zeros(step, 0), 0, -2, -1);
    if (step.grads[1].defined()) middle = middle + turning(v, step.grads[1], step.saved(0)) * 0.5;
    return {matmul(matmul(v, middle), transposed(v))};
  };
  const Tensors results = call.run();
  return call.record("EighFunction", results, results, backward);
}

// The term of the gradient that comes from U. That from V is the same for the transposed matrix.
Tensor through_singular_vectors(const Tensor& u, const Tensor& gradient, const Tensor& s,
                                const Tensor& v) {
  const Tensor row = unsqueeze(s, -2);
  Tensor left = matmul(u, turning(u, gradient, square(s)) * row);
  if (u.size(-2) > u.size(-1))
    left = left + (gradient - matmul(u, matmul(transposed(u), gradient))) / row;
  return matmul(left, transposed(v));
}

Tensors differentiate_svd(const Call& call) {
  const auto backward = [](const Step& step) -> Tensors {
    const Tensor s = step.saved(0);
    const auto leading = [&](const Tensor& columns) { return narrow(columns, -1, 0, s.dim(-1)); };
    const Tensor u = leading(step.saved(1));
    const Tensor v = leading(transposed(step.saved(2)));
    Tensor total = matmul(u * unsqueeze(gradient_or_zeros(step, 0), -2), transposed(v));
    if (step.grads[1].defined())
      total = total + through_singular_vectors(u, leading(step.grads[1]), s, v);
    if (step.grads[2].defined()) {
      total =
          total + transposed(through_singular_vectors(v, leading(transposed(step.grads[2])), s, u));
    }
    return {total};
  };
  const Tensors results = call.run();
  return call.record("SvdFunction", results, results, backward);
}

// Golub and Pereyra's formula, which holds for repeated singular values too. For a tall matrix, it
// makes no square of the longer side.
Tensor pinv_gradient(const Tensor& a, const Tensor& p, const Tensor& g) {
  if (a.size(-2) < a.size(-1))
    return transposed(pinv_gradient(transposed(a), transposed(p), transposed(g)));
  const Tensor outer = matmul(transposed(g), matmul(p, transposed(p)));
  const Tensor inner = matmul(p, transposed(g));
  const Tensor middle = inner - matmul(inner, matmul(p, a)) - matmul(g, transposed(p));
  return outer - matmul(a, matmul(p, outer)) + matmul(transposed(p), middle);
}

Tensors differentiate_pinv(const Call& call) {
  const Tensors result = call.run();
  return call.record("PinvFunction", result, {call.inputs[0], result[0]}, [](const Step& step) {
    return Tensors{pinv_gradient(step.saved(0), step.saved(1), step.grad()), {}, {}};
  });
}

// The inputs are [..., m, 1, d] and [..., 1, n, d].
Tensors differentiate_power_sum(const Call& call) {
  const auto backward = [p = call.attrs.get<double>("p")](const Step& step) {
    Tensors gradients(2);
    for (const int64_t i : {0, 1}) {
      if (step.needs[i])
        gradients[i] = power_sum_gradient(step.saved(i), step.saved(1 - i), p, step.grad(), -2 - i);
    }
    return gradients;
  };
  return call.record("CdistFunction", call.run(), {call.inputs[0], call.inputs[1]}, backward);
}

}  // namespace

void add_linalg_gradients(Formulas& formulas) {
  formulas.insert({{&kCholeskyOp, differentiate_cholesky},
                   {&kDetOp, differentiate_determinant},
                   {&kEighOp, differentiate_eigh},
                   {&kFactoredSolveOp, differentiate_factored_solve},
                   {&kLogDeterminantOp, differentiate_log_determinant},
                   {&kLuOp, differentiate_lu},
                   {&kPinvOp, differentiate_pinv},
                   {&kPowerSumOp, differentiate_power_sum},
                   {&kQrOp, differentiate_qr},
                   {&kSvdOp, differentiate_svd},
                   {&kTriangularSolveOp, differentiate_triangular_solve}});
}

}  // namespace upslope::autograd
