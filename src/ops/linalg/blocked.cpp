#include "ops/linalg/blocked.h"

#include <array>

#include "kernels/cpu/linalg/routines.h"
#include "ops/creation.h"
#include "ops/linalg/matrices.h"
#include "ops/movement/movement.h"
#include "ops/special/numbers.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// The kernels' share of the work falls with this, and the count of operator calls rises.
constexpr int64_t kPanelColumns = 32;

using Types = std::span<const TensorType>;

template <cpu::MatrixRoutine Routine>
KernelPtr panel_kernel(const Operands& operands, const Attrs&) {
  return cpu::prepare_for_each_matrix(operands, Routine);
}

KernelPtr substitute_kernel(const Operands& operands, const Attrs& attrs) {
  constexpr std::array kRoutines = {cpu::substitute<false, false>, cpu::substitute<false, true>,
                                    cpu::substitute<true, false>, cpu::substitute<true, true>};
  return cpu::prepare_for_each_matrix(
      operands, kRoutines.at(2 * attrs.integer("upper") + attrs.integer("unit")));
}

TensorTypes like_last_input(Types inputs, const Attrs&) { return {inputs.back()}; }

TensorTypes lu_rule(Types inputs, const Attrs&) {
  const auto& [dtype, shape] = inputs[0];
  return {inputs[0],
          {DType::int64, with_matrix_shape(shape, shape[shape.size() - 2], 1)},
          {dtype, with_matrix_shape(shape, 1, 1)}};
}

TensorTypes qr_rule(Types inputs, const Attrs&) {
  const auto& [dtype, shape] = inputs[0];
  const Dim side = shape[shape.size() - 2];
  const TensorType square{dtype, with_matrix_shape(shape, side, side)};
  return {inputs[0], square, square};
}

// No file holds these.
const Op kSubstitutePanelOp{.name = "substitute",
                            .min_inputs = 2,
                            .shape_rule = like_last_input,
                            .kernel = substitute_kernel};
const Op kCholeskyPanelOp{.name = "factor_cholesky",
                          .shape_rule = like_last_input,
                          .kernel = panel_kernel<cpu::factor_cholesky>};
const Op kLuPanelOp{
    .name = "factor_lu", .shape_rule = lu_rule, .kernel = panel_kernel<cpu::factor_lu>};
const Op kQrPanelOp{
    .name = "factor_qr", .shape_rule = qr_rule, .kernel = panel_kernel<cpu::factor_qr>};

bool is_panel(const Tensor& a) { return a.size(-1) <= kPanelColumns && !is_exported(a); }

// What comes before `cut` along an axis, and the rest.
std::array<Tensor, 2> cut_at(const Tensor& x, int64_t axis, int64_t cut) {
  return {narrow(x, axis, 0, cut), narrow(x, axis, cut, x.dim(axis) - cut)};
}

// [[a, b], [0, d]]
Tensor upper_blocks(const Tensor& a, const Tensor& b, const Tensor& d) {
  return cat({cat({a, b}, -1), pad_axis(d, -1, a.dim(-1), 0)}, -2);
}

LuFactors lu_of_column(const Tensor& a) {
  const Tensor row = positions_along(a.dim(-2), 0, 2);
  const Tensor best = argmax(abs(a), -2, /*keepdim=*/true);
  const Tensor order = where(eq(row, 0), best, where(eq(row, best), 0, row));
  const Tensor swapped = take_rows(a, order);
  const Tensor pivot = narrow(swapped, -2, 0, 1);
  return {swapped / where(logical_or(eq(row, 0), eq(pivot, 0)), 1, pivot), order,
          cast(where(eq(best, 0), 1, -1), a.dtype())};
}

QrFactors qr_of_column(const Tensor& a) {
  const Tensor is_first = eq(positions_along(a.dim(-2), 0, 2), 0);
  const Tensor alpha = narrow(a, -2, 0, 1);
  const Tensor rest = sum(where(is_first, 0, square(a)), {-2}, /*keepdim=*/true);
  const Tensor is_done = eq(rest, 0);
  const Tensor beta = where(is_done, alpha, -copysign(sqrt(square(alpha) + rest), alpha));
  return {where(is_first, 1, a / where(is_done, 1, alpha - beta)),
          where(is_done, 0, (beta - alpha) / beta), beta};
}

}  // namespace

Tensor substitute(const Tensor& a, const Tensor& b, bool upper, bool has_unit_diagonal) {
  if (is_panel(a) && !is_exported(b)) {
    return call_one(
        kSubstitutePanelOp, {a, b},
        {{"upper", int64_t{upper ? 1 : 0}}, {"unit", int64_t{has_unit_diagonal ? 1 : 0}}});
  }
  if (a.size(-1) <= 1) return has_unit_diagonal || a.size(-1) == 0 ? b : b / a;
  const int64_t half = a.size(-1) / 2;
  const auto block = [&](int row, int column) {
    return cut_at(cut_at(a, -2, half).at(row), -1, half).at(column);
  };
  const int first = upper ? 1 : 0;
  const int second = 1 - first;
  std::array<Tensor, 2> x = cut_at(b, -2, half);
  x.at(first) = substitute(block(first, first), x.at(first), upper, has_unit_diagonal);
  x.at(second) =
      substitute(block(second, second), x.at(second) - matmul(block(second, first), x.at(first)),
                 upper, has_unit_diagonal);
  return cat({x[0], x[1]}, -2);
}

Tensor factor_cholesky(const Tensor& a) {
  if (is_panel(a)) return call_one(kCholeskyPanelOp, {a});
  if (a.size(-1) <= 1) return sqrt(a);
  const int64_t half = a.size(-1) / 2;
  const auto [left, right] = cut_at(a, -1, half);
  const auto [a11, a21] = cut_at(left, -2, half);
  const Tensor l11 = factor_cholesky(a11);
  const Tensor l21 = transposed(substitute(l11, transposed(a21), false, false));
  const Tensor l22 = factor_cholesky(cut_at(right, -2, half)[1] - matmul(l21, transposed(l21)));
  return cat({pad_axis(l11, -1, 0, l22.dim(-1)), cat({l21, l22}, -1)}, -2);
}

Tensor take_rows(const Tensor& x, const Tensor& order) {
  const Tensor rows = squeeze(order, {-1});
  Tensors indices;
  for (int64_t axis = 0; axis + 1 < rows.rank(); ++axis)
    indices.push_back(positions_along(rows.dim(axis), axis, rows.rank()));
  indices.push_back(rows);
  return gather_slices(x, indices);
}

LuFactors factor_lu(const Tensor& a) {
  if (is_panel(a)) {
    const Tensors results = call(kLuPanelOp, {&a, 1}, {});
    return {results[0], results[1], results[2]};
  }
  if (a.size(-1) <= 1) return lu_of_column(a);
  const int64_t half = a.size(-1) / 2;
  const auto [left, right] = cut_at(a, -1, half);
  const LuFactors first = factor_lu(left);
  const auto [lu11, l21] = cut_at(first.packed, -2, half);
  const auto [a12, a22] = cut_at(take_rows(right, first.order), -2, half);
  const Tensor u12 = substitute(lu11, a12, /*upper=*/false, /*has_unit_diagonal=*/true);
  const LuFactors second = factor_lu(a22 - matmul(l21, u12));
  const auto [settled, open] = cut_at(first.order, -2, half);
  return {cat({cat({lu11, u12}, -1), cat({take_rows(l21, second.order), second.packed}, -1)}, -2),
          cat({settled, take_rows(open, second.order)}, -2), first.sign * second.sign};
}

QrFactors factor_qr(const Tensor& a) {
  if (is_panel(a)) {
    const Tensors results = call(kQrPanelOp, Tensors{transposed(a)}, {});
    return {transposed(results[0]), results[1], results[2]};
  }
  if (a.size(-1) <= 1) return qr_of_column(a);
  const int64_t half = a.size(-1) / 2;
  const auto [left, right] = cut_at(a, -1, half);
  const QrFactors first = factor_qr(left);
  const Tensor weights = matmul(transposed(first.t), matmul(transposed(first.v), right));
  const auto [r12, a22] = cut_at(right - matmul(first.v, weights), -2, half);
  const QrFactors second = factor_qr(a22);
  const Tensor overlaps = matmul(transposed(cut_at(first.v, -2, half)[1]), second.v);
  return {cat({first.v, pad_axis(second.v, -2, half, 0)}, -1),
          upper_blocks(first.t, -matmul(first.t, matmul(overlaps, second.t)), second.t),
          upper_blocks(first.r, r12, second.r)};
}

}  // namespace upslope
