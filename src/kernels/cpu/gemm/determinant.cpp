// Blocked LU decomposition with partial pivoting, in float64, of which only the pivots are kept.
//
// It works on the transpose, so the search for a pivot runs along a row, and columns are swapped.
// A panel of rows is reduced until it starts with an identity matrix. The rows below then hold
// their own multipliers, and subtracting the panel from them is a matrix product.
#include "kernels/cpu/gemm/determinant.h"

#include <algorithm>
#include <cmath>

#include "core/interrupt.h"
#include "kernels/cpu/reduce/rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gemm/determinant.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kPanelRows = 16;
constexpr int kTileRows = 4;
constexpr int kTileVectors = 2;

// The part of a matrix that is still to be reduced. Zeros pad it to whole tiles both ways.
struct Matrix {
  double* data;
  int64_t side;
  int64_t stride;

  double* row(int64_t index) const { return data + index * stride; }
};

// Swaps the largest of the row's remaining elements into the diagonal. Returns the sign that this
// gives the determinant.
double choose_pivot(const Matrix& matrix, int64_t index) {
  const double* row = matrix.row(index);
  int64_t best = index;
  double largest = std::abs(row[index]);
  for (int64_t column = index + 1; column < matrix.side; ++column) {
    const double size = std::abs(row[column]);
    best = size > largest ? column : best;
    largest = std::max(largest, size);
  }
  if (best == index) return 1;
  for (int64_t other = 0; other < matrix.side; ++other)
    std::swap(matrix.row(other)[index], matrix.row(other)[best]);
  return -1;
}

// Multiplies `determinant` by the pivots of the first panel.
double reduce_panel(const Matrix& matrix, double determinant) {
  const int64_t rows = std::min(matrix.side, kPanelRows);
  for (int64_t index = 0; index < rows; ++index) {
    determinant *= choose_pivot(matrix, index);
    double* const row = matrix.row(index);
    determinant *= row[index];
    // A zero pivot has a row of zeros, which is still subtracted so that a NaN below it spreads.
    const Vector<double> divisor = splat(row[index] != 0 ? row[index] : 1);
    for (int64_t column = 0; column < matrix.side; column += kLanes<double>)
      store(hn::Div(load(row + column), divisor), row + column);
    // The last panel has no rows below it that need the identity.
    for (int64_t other = rows == matrix.side ? index + 1 : 0; other < rows; ++other) {
      if (other == index) continue;
      double* const target = matrix.row(other);
      const Vector<double> factor = splat(target[index]);
      for (int64_t column = 0; column < matrix.side; column += kLanes<double>)
        store(hn::NegMulAdd(factor, load(row + column), load(target + column)), target + column);
    }
  }
  return determinant;
}

// Clears the first panel's columns in kTileRows rows, from `first` on.
void subtract_panel(const Matrix matrix, int64_t first) {
  for (int64_t column = kPanelRows; column < matrix.side; column += kTileVectors * kLanes<double>) {
    const auto at = [&](int64_t row, int vector) {
      return matrix.row(row) + column + vector * kLanes<double>;
    };
    Vector<double> sums[kTileRows][kTileVectors];
    UPSLOPE_UNROLL for (int row = 0; row < kTileRows; ++row) {
      UPSLOPE_UNROLL for (int i = 0; i < kTileVectors; ++i) sums[row][i] = load(at(first + row, i));
    }
    for (int64_t k = 0; k < kPanelRows; ++k) {
      UPSLOPE_UNROLL for (int row = 0; row < kTileRows; ++row) {
        const Vector<double> factor = splat(matrix.row(first + row)[k]);
        UPSLOPE_UNROLL for (int i = 0; i < kTileVectors; ++i) {
          sums[row][i] = hn::NegMulAdd(factor, load(at(k, i)), sums[row][i]);
        }
      }
    }
    UPSLOPE_UNROLL for (int row = 0; row < kTileRows; ++row) {
      UPSLOPE_UNROLL for (int i = 0; i < kTileVectors; ++i) store(sums[row][i], at(first + row, i));
    }
  }
}

}  // namespace

// Overwrites the matrix.
double determinant_of(double* data, int64_t side, int64_t stride) {
  Matrix matrix{data, side, stride};
  double determinant = reduce_panel(matrix, 1);
  while (matrix.side > kPanelRows) {
    check_interrupt();
    for_each_row(ceil_div(matrix.side - kPanelRows, kTileRows), kTileRows * matrix.side,
                 [&](int64_t tile, int) { subtract_panel(matrix, kPanelRows + tile * kTileRows); });
    matrix = {matrix.row(kPanelRows) + kPanelRows, matrix.side - kPanelRows, stride};
    determinant = reduce_panel(matrix, determinant);
  }
  return determinant;
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(determinant_of);

namespace {

// Threads share the work on a larger matrix, rather than each having a copy of one.
constexpr int64_t kMaxSideForOneThread = 256;

template <typename T>
KernelPtr prepare(int64_t count, int64_t side) {
  // Room for whole tiles on every target. An odd number of cache lines in a row spreads a column
  // over all of the cache's sets.
  const int64_t stride = side <= 8 ? 8 : round_up(side, 16) + 8;
  const int64_t elements = round_up(side, 4) * stride;
  const bool is_shared = side > kMaxSideForOneThread;
  const auto run = [=](const Launch& launch) {
    const auto compute = [&](int64_t index, int slot) {
      const T* const input = launch.inputs[0].host<T>() + index * side * side;
      double* const copy = launch.scratch.host<double>() + slot * elements;
      std::fill_n(copy, elements, 0);
      for (int64_t row = 0; row < side; ++row) {
        for (int64_t column = 0; column < side; ++column)
          copy[column * stride + row] = input[row * side + column];
      }
      launch.outputs[0].host<T>()[index] =
          static_cast<T>(HWY_DYNAMIC_DISPATCH(determinant_of)(copy, side, stride));
    };
    if (!is_shared) return for_each_row(count, side * elements, compute);
    for (int64_t index = 0; index < count; ++index) compute(index, 0);
  };
  return kernel_of(run, (is_shared ? 1 : max_threads()) * elements * sizeof(double));
}

}  // namespace

KernelPtr prepare_det(const Operands& operands) {
  const Layout& input = operands.inputs[0];
  const auto prepare_for = input.dtype == DType::float32 ? prepare<float> : prepare<double>;
  return prepare_for(operands.outputs[0].count(), input.sizes.back());
}

}  // namespace upslope::cpu
#endif
