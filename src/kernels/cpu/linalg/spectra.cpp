// Eigenvalues by Householder's reduction and the implicit QL method, and singular values by
// one-sided Jacobi rotations. Vectors are kept as rows, so that every inner loop is contiguous.
#include <algorithm>
#include <cmath>
#include <limits>

#include "core/error.h"
#include "core/interrupt.h"
#include "kernels/cpu/linalg/routines.h"

namespace upslope::cpu {
namespace {

constexpr double kEpsilon = std::numeric_limits<double>::epsilon();
// Either method takes well under 20.
constexpr int kMaxSweeps = 100;
// A row whose squared length is below this holds mere rounding errors, and may have no room to
// become orthogonal to the others.
constexpr double kNegligible = kEpsilon * kEpsilon / 16;

// Fills the outputs with NaN if the matrix is not finite. Returns the factor of scale_down().
double scale_input(std::span<const DenseMatrix> matrices) {
  const double scale = scale_down(matrices[0].elements());
  if (!std::isnan(scale)) return scale;
  for (const DenseMatrix& output : matrices.subspan(1)) std::ranges::fill(output.elements(), NAN);
  return scale;
}

// Replaces rows i and j by (cosine i - sine j) and (sine i + cosine j).
void rotate_rows(const DenseMatrix& matrix, int64_t i, int64_t j, double cosine, double sine) {
  if (matrix.rows == 0) return;
  double* const a = matrix.row(i);
  double* const b = matrix.row(j);
  for (int64_t k = 0; k < matrix.columns; ++k) {
    const double first = a[k];
    a[k] = cosine * first - sine * b[k];
    b[k] = sine * first + cosine * b[k];
  }
}

// Sorts the values, and the rows of each matrix with them.
void sort_rows(std::span<double> values, std::span<const DenseMatrix> vectors, bool descending) {
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const std::span<double> rest = values.subspan(i);
    const auto found = descending ? std::ranges::max_element(rest) : std::ranges::min_element(rest);
    const int64_t best = i + (found - rest.begin());
    if (best == i) continue;
    std::swap(values[i], values[best]);
    for (const DenseMatrix& each : vectors) {
      if (each.rows > 0) std::swap_ranges(each.row(i), each.row(i + 1), each.row(best));
    }
  }
}

// A vector's sign is arbitrary. The largest element of each row of the first matrix is made
// positive, so that near matrices have near vectors. The other matrices' rows follow.
void choose_signs(std::span<const DenseMatrix> vectors) {
  const DenseMatrix& first = vectors[0];
  const auto magnitude = [](double value) { return std::abs(value); };
  for (int64_t i = 0; i < first.rows; ++i) {
    if (*std::ranges::max_element(first.row(i), first.row(i + 1), {}, magnitude) >= 0) continue;
    for (const DenseMatrix& each : vectors) {
      for (int64_t k = 0; k < each.columns; ++k) each(i, k) = 0 - each(i, k);
    }
  }
}

// Makes a symmetric matrix tridiagonal. Row j of `a` is left with tau on the diagonal and
// reflection j after it. below[j] couples j and j + 1.
void tridiagonalize(const DenseMatrix& a, std::span<double> diagonal, std::span<double> below) {
  for (int64_t j = 0; j < a.rows; ++j) {
    check_interrupt();
    diagonal[j] = a(j, j);
    below[j] = 0;
    const int64_t length = a.rows - j - 1;
    if (length == 0) break;
    double* const v = a.row(j) + j + 1;
    const auto [tau, beta] = make_reflection(v, length);
    a(j, j) = tau;
    below[j] = beta;
    // The rest becomes A - v w^T - w v^T. The later entries of `diagonal` are still free to hold w.
    double* const w = &diagonal[j + 1];
    const auto rest = [&](int64_t i) { return a.row(j + 1 + i) + j + 1; };
    for (int64_t i = 0; i < length; ++i) w[i] = tau * dot_of(rest(i), v, length);
    add_multiple(w, -tau / 2 * dot_of(w, v, length), v, length);
    for (int64_t i = 0; i < length; ++i) {
      add_multiple(rest(i), -v[i], w, length);
      add_multiple(rest(i), -w[i], v, length);
    }
  }
}

// Writes the product of tridiagonalize()'s reflections, last first, over a matrix of zeros.
void multiply_reflections(const DenseMatrix& a, const DenseMatrix& product) {
  for (int64_t j = product.rows - 1; j >= 0; --j) {
    check_interrupt();
    product(j, j) = 1;
    const int64_t length = product.rows - j - 1;
    const double* const v = a.row(j) + j + 1;
    for (int64_t i = j + 1; i < product.rows; ++i) {
      double* const row = product.row(i) + j + 1;
      add_multiple(row, -a(j, j) * dot_of(row, v, length), v, length);
    }
  }
}

// One QL step on the block from `first` to `last`, with Wilkinson's shift.
void chase_bulge(std::span<double> d, std::span<double> e, int64_t first, int64_t last,
                 const DenseMatrix& vectors) {
  const double gap = (d[first + 1] - d[first]) / (2 * e[first]);
  double g = d[last] - d[first] + e[first] / (gap + std::copysign(std::hypot(gap, 1), gap));
  double sine = 1;
  double cosine = 1;
  double moved = 0;
  for (int64_t i = last - 1; i >= first; --i) {
    const double bulge = sine * e[i];
    const double kept = cosine * e[i];
    const double length = std::hypot(bulge, g);
    if (i + 1 < last) e[i + 1] = length;
    if (length == 0) {  // the block has split by underflow
      d[i + 1] -= moved;
      return;
    }
    sine = bulge / length;
    cosine = g / length;
    g = d[i + 1] - moved;
    const double change = (d[i] - g) * sine + 2 * cosine * kept;
    moved = sine * change;
    d[i + 1] = g + moved;
    g = cosine * change - kept;
    rotate_rows(vectors, i, i + 1, cosine, sine);
  }
  d[first] -= moved;
  e[first] = g;
}

void diagonalize(std::span<double> d, std::span<double> e, const DenseMatrix& vectors) {
  // The matrix was scaled to 1, so the second term is far below its rounding errors.
  const auto couples = [&](int64_t i) {
    return std::abs(e[i]) > kEpsilon * (std::abs(d[i]) + std::abs(d[i + 1]) + kEpsilon);
  };
  for (int64_t first = 0; first < std::ssize(d); ++first) {
    check_interrupt();
    for (int sweep = 0;; ++sweep) {
      int64_t last = first;
      while (last + 1 < std::ssize(d) && couples(last)) ++last;
      e[last] = 0;
      if (last == first) break;
      if (sweep == kMaxSweeps) fail("eigh: the iteration did not converge");
      chase_bulge(d, e, first, last, vectors);
    }
  }
}

// Rotates each pair of rows of `a` that is not orthogonal, and the same rows of `rotations`.
// `squares` receives the rows' squared lengths. Returns whether it rotated any.
bool jacobi_sweep(const DenseMatrix& a, const DenseMatrix& rotations, std::span<double> squares) {
  const int64_t n = a.rows;
  const double tolerance = kEpsilon * kEpsilon * static_cast<double>(n + 4);
  for (int64_t i = 0; i < n; ++i) squares[i] = dot_of(a.row(i), a.row(i), n);
  sort_rows(squares, std::array{a, rotations}, /*descending=*/true);
  bool has_rotated = false;
  for (int64_t i = 0; i < n; ++i) {
    check_interrupt();
    for (int64_t j = i + 1; j < n; ++j) {
      if (std::min(squares[i], squares[j]) <= kNegligible) continue;
      const double overlap = dot_of(a.row(i), a.row(j), n);
      if (overlap * overlap <= tolerance * squares[i] * squares[j]) continue;
      const double ratio = (squares[j] - squares[i]) / (2 * overlap);
      const double tangent = 1 / (ratio + std::copysign(std::sqrt(ratio * ratio + 1), ratio));
      const double cosine = 1 / std::sqrt(tangent * tangent + 1);
      for (const DenseMatrix& each : {a, rotations})
        rotate_rows(each, i, j, cosine, cosine * tangent);
      squares[i] -= tangent * overlap;
      squares[j] += tangent * overlap;
      has_rotated = true;
    }
  }
  return has_rotated;
}

// Makes row i orthogonal to the orthonormal rows above it, starting from the axis that those cover
// least. The second pass removes the first one's rounding errors.
void complete_row(const DenseMatrix& basis, int64_t i) {
  double* const row = basis.row(i);
  std::fill_n(row, basis.columns, 0);
  for (int64_t above = 0; above < i; ++above) {
    for (int64_t k = 0; k < basis.columns; ++k) row[k] += basis(above, k) * basis(above, k);
  }
  double* const least = std::min_element(row, row + basis.columns);
  std::fill_n(row, basis.columns, 0);
  *least = 1;
  for (int64_t step = 0; step < 2 * i; ++step) {
    const double* const above = basis.row(step % i);
    add_multiple(row, -dot_of(row, above, basis.columns), above, basis.columns);
  }
}

}  // namespace

void decompose_symmetric(std::span<const DenseMatrix> matrices) {
  const DenseMatrix& a = matrices[0];
  const std::span<double> values = matrices[1].elements();
  for (int64_t i = 0; i < a.rows; ++i) {
    for (int64_t j = 0; j < i; ++j) a(j, i) = a(i, j);
  }
  const double scale = scale_input(matrices);
  if (std::isnan(scale)) return;
  const std::span<double> below = matrices[3].elements();
  tridiagonalize(a, values, below);
  multiply_reflections(a, matrices[2]);
  diagonalize(values, below, matrices[2]);
  sort_rows(values, matrices.subspan(2, 1), /*descending=*/false);
  choose_signs(matrices.subspan(2, 1));
  for (double& value : values) value *= scale;
}

void decompose_singular(std::span<const DenseMatrix> matrices) {
  const DenseMatrix& a = matrices[0];
  const std::span<double> values = matrices[1].elements();
  const DenseMatrix& left = matrices[2];
  const DenseMatrix& right = matrices[3];
  const double scale = scale_input(matrices);
  if (std::isnan(scale)) return;
  for (int64_t i = 0; i < left.rows; ++i) left(i, i) = 1;
  for (int sweep = 0; jacobi_sweep(a, left, values); ++sweep) {
    if (sweep == kMaxSweeps) fail("svd: the iteration did not converge");
  }
  for (int64_t i = 0; i < right.rows; ++i) {
    check_interrupt();
    std::copy_n(a.row(i), a.columns, right.row(i));
    if (values[i] <= kNegligible) complete_row(right, i);
    const double length = std::sqrt(dot_of(right.row(i), right.row(i), a.columns));
    for (int64_t k = 0; k < a.columns; ++k) right(i, k) /= length;
  }
  choose_signs(matrices.subspan(2));
  for (double& value : values) value = std::sqrt(value) * scale;
}

}  // namespace upslope::cpu
