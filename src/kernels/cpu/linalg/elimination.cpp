// Unblocked factorizations of narrow matrices. src/ops/linalg cuts wider ones into such panels.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/cpu/linalg/routines.h"

namespace upslope::cpu {

template <bool IsUpper, bool IsUnit>
void substitute(std::span<const DenseMatrix> matrices) {
  const DenseMatrix& a = matrices[0];
  const DenseMatrix& x = matrices[2];
  std::ranges::copy(matrices[1].elements(), x.data);
  for (int64_t step = 0; step < a.rows; ++step) {
    const int64_t i = IsUpper ? a.rows - 1 - step : step;
    const int64_t first = IsUpper ? i + 1 : 0;
    for (int64_t j = first; j < first + step; ++j)
      add_multiple(x.row(i), -a(i, j), x.row(j), x.columns);
    if (IsUnit) continue;
    const double pivot = a(i, i);
    for (int64_t k = 0; k < x.columns; ++k) x(i, k) /= pivot;
  }
}
template void substitute<false, false>(std::span<const DenseMatrix>);
template void substitute<false, true>(std::span<const DenseMatrix>);
template void substitute<true, false>(std::span<const DenseMatrix>);
template void substitute<true, true>(std::span<const DenseMatrix>);

void factor_cholesky(std::span<const DenseMatrix> matrices) {
  const DenseMatrix& a = matrices[0];
  const DenseMatrix& lower = matrices[1];
  for (int64_t i = 0; i < a.rows; ++i) {
    for (int64_t j = 0; j <= i; ++j) {
      const double rest = a(i, j) - dot_of(lower.row(i), lower.row(j), j);
      lower(i, j) = j < i ? rest / lower(j, j) : std::sqrt(rest);
    }
  }
}

void factor_lu(std::span<const DenseMatrix> matrices) {
  const DenseMatrix& lu = matrices[1];
  const std::span<double> order = matrices[2].elements();
  double& sign = matrices[3](0, 0);
  std::ranges::copy(matrices[0].elements(), lu.data);
  std::iota(order.begin(), order.end(), 0);
  sign = 1;
  for (int64_t j = 0; j < lu.columns; ++j) {
    int64_t best = j;
    for (int64_t i = j + 1; i < lu.rows; ++i) {
      if (std::abs(lu(i, j)) > std::abs(lu(best, j))) best = i;
    }
    if (best != j) {
      std::swap_ranges(lu.row(j), lu.row(j + 1), lu.row(best));
      std::swap(order[j], order[best]);
      sign = -sign;
    }
    const double pivot = lu(j, j) != 0 ? lu(j, j) : 1;  // below a pivot of 0 all is 0
    for (int64_t i = j + 1; i < lu.rows; ++i) {
      lu(i, j) /= pivot;
      add_multiple(lu.row(i) + j + 1, -lu(i, j), lu.row(j) + j + 1, lu.columns - j - 1);
    }
  }
}

void factor_qr(std::span<const DenseMatrix> matrices) {
  const DenseMatrix& columns = matrices[0];
  const DenseMatrix& v = matrices[1];
  const DenseMatrix& t = matrices[2];
  const DenseMatrix& r = matrices[3];
  for (int64_t j = 0; j < columns.rows; ++j) {
    const int64_t length = columns.columns - j;
    double* const vector = v.row(j) + j;
    std::copy_n(columns.row(j) + j, length, vector);
    const auto [tau, beta] = make_reflection(vector, length);
    r(j, j) = beta;
    for (int64_t k = j + 1; k < columns.rows; ++k) {
      double* const later = columns.row(k) + j;
      add_multiple(later, -tau * dot_of(vector, later, length), vector, length);
      r(j, k) = later[0];
    }
    t(j, j) = tau;
    for (int64_t k = 0; k < j; ++k) {
      const double overlap = tau * dot_of(v.row(k) + j, vector, length);
      for (int64_t i = 0; i <= k; ++i) t(i, j) -= t(i, k) * overlap;
    }
  }
}

}  // namespace upslope::cpu
