#include "ops/linalg/distances.h"

#include <cmath>

#include "core/dtype.h"
#include "ops/elementwise/elementwise.h"
#include "ops/linalg/matrices.h"
#include "ops/reduce/reduce.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// PyTorch's choice.
constexpr int64_t kMaxRowsWithoutProduct = 25;

// Reduces what the program makes of the inputs, along an axis that is counted from the end.
Tensor reduce_terms(Reduction kind, const ProgramPtr& term, const Tensors& inputs, int64_t axis,
                    bool keepdim = false) {
  const DType dtype = inputs[0].dtype();
  return reduce(inputs, {.kind = kind,
                         .axes = {std::max(inputs[0].rank(), inputs[1].rank()) + axis},
                         .keepdim = keepdim,
                         .compute = dtype,
                         .dtype = dtype,
                         .load = term})[0];
}

const ProgramPtr& gap_program() {
  static const auto program =
      make_program<2>("cdist", [](const Expr& x, const Expr& y) { return scalar::abs(x - y); });
  return program;
}

Tensors power_sum_body(TensorSpan inputs, const Attrs& attrs) {
  static const auto squared =
      make_program<2>("cdist", [](const Expr& x, const Expr& y) { return (x - y) * (x - y); });
  static const auto raised =
      make_program<3>("cdist", [](const Expr& x, const Expr& y, const Expr& p) {
        return scalar::pow(scalar::abs(x - y), p);
      });
  const double p = attrs.get<double>("p");
  if (p != 1 && p != 2)
    return {reduce_terms(Reduction::sum, raised, {inputs[0], inputs[1], p}, -1)};
  return {
      reduce_terms(Reduction::sum, p == 1 ? gap_program() : squared, {inputs[0], inputs[1]}, -1)};
}

// A sum that is not positive gives 0, with a gradient of 0.
Tensor root_of(const Tensor& sums, double p) {
  using namespace scalar;
  static const auto second = make_program<1>(
      "cdist", [](const Expr& s) { return where(le(s, 0), 0, sqrt(where(le(s, 0), 1, s))); });
  static const auto any = make_program<2>("cdist", [](const Expr& s, const Expr& power) {
    return where(le(s, 0), 0, pow(where(le(s, 0), 1, s), power));
  });
  if (p == 1) return sums;
  return p == 2 ? elementwise(second, {sums}, sums.dtype())
                : elementwise(any, {sums, 1 / p}, sums.dtype());
}

// Distances do not depend on the origin, so it is moved among the points, where less cancels.
Tensor squared_distances_by_product(const Tensor& a, const Tensor& b) {
  const Tensor centre = mean(b.detach(), {-2}, /*keepdim=*/true);
  const Tensor origin = where(isfinite(centre), centre, 0);
  const Tensor x = a - origin;
  const Tensor y = b - origin;
  const auto lengths = [](const Tensor& rows) { return sum(square(rows), {-1}, /*keepdim=*/true); };
  return matmul(x * -2, transposed(y)) + lengths(x) + transposed(lengths(y));
}

Tensor distances_by_differences(const Tensor& a, const Tensor& b, double p) {
  static const auto differs =
      make_program<2>("cdist", [](const Expr& x, const Expr& y) { return scalar::ne(x, y); });
  const Tensors pair{unsqueeze(a, -2), unsqueeze(b, -3)};
  if (p == 0 || a.dim(-1) == 0) return reduce_terms(Reduction::sum, differs, pair, -1);
  if (std::isinf(p)) return reduce_terms(Reduction::max, gap_program(), pair, -1);
  return root_of(call_or_expand(kPowerSumOp, pair, {{"p", p}})[0], p);
}

}  // namespace

const Op kPowerSumOp{.name = "cdist", .min_inputs = 2, .body = power_sum_body};

Tensor power_sum_gradient(const Tensor& a, const Tensor& b, double p, const Tensor& gradient,
                          int64_t axis) {
  using namespace scalar;
  static const auto of_square = make_program<3>(
      "cdist_backward", [](const Expr& x, const Expr& y, const Expr& g) { return (x - y) * g; });
  static const auto of_power = make_program<4>(
      "cdist_backward", [](const Expr& x, const Expr& y, const Expr& g, const Expr& power) {
        return sign(x - y) * pow(where(eq(x, y), 1, abs(x - y)), power) * g;
      });
  Tensors inputs{a, b, unsqueeze(gradient, -1)};
  if (p != 2) inputs.push_back(p - 1);
  return reduce_terms(Reduction::sum, p == 2 ? of_square : of_power, inputs, axis, true) * p;
}

Tensor cdist(const Tensor& a, const Tensor& b, double p, const std::string& mode) {
  const DType dtype = floating_type(promote(a.dtype(), b.dtype()));
  const Tensor x = cast(as_matrices("cdist", a), compute_type(dtype));
  const Tensor y = cast(as_matrices("cdist", b), compute_type(dtype));
  if (surely_differ(a.dim(-1), b.dim(-1)))
    fail("cdist: the rows of {} and {} differ in length", a.shape(), b.shape());
  if (!(p >= 0)) fail("cdist: p cannot be {}", p);
  const bool by_size = mode == "use_mm_for_euclid_dist_if_necessary";
  if (!by_size && mode != "use_mm_for_euclid_dist" && mode != "donot_use_mm_for_euclid_dist") {
    fail(
        "cdist: the compute_mode '{}' is not 'use_mm_for_euclid_dist', that with '_if_necessary' "
        "after it, or that with 'donot_' before it",
        mode);
  }
  const bool multiplies =
      p == 2 && (by_size ? surely_less(kMaxRowsWithoutProduct, max(a.dim(-2), b.dim(-2)))
                         : mode == "use_mm_for_euclid_dist");
  return cast(multiplies ? root_of(squared_distances_by_product(x, y), 2)
                         : distances_by_differences(x, y, p),
              dtype);
}

}  // namespace upslope
