// What the factorizations share: a matrix of doubles, and the loop over a batch of them.
#pragma once

#include <array>
#include <span>

#include "kernels/kernel.h"

namespace upslope::cpu {

// Row-major and dense.
struct DenseMatrix {
  double* data = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;

  double* row(int64_t index) const { return data + index * columns; }
  double& operator()(int64_t row, int64_t column) const { return data[row * columns + column]; }
  std::span<double> elements() const { return {data, static_cast<size_t>(rows * columns)}; }
};

// Receives a copy of each input's matrix, which it may overwrite, and then a matrix of zeros for
// each output.
using MatrixRoutine = void (*)(std::span<const DenseMatrix> matrices);

// Runs the routine for each position in a batch. Every operand is `[batch..., rows, columns]`, with
// any strides.
KernelPtr prepare_for_each_matrix(const Operands& operands, MatrixRoutine routine);

// Several sums are kept, since the compiler may not reorder one of them into vectors.
inline double dot_of(const double* a, const double* b, int64_t count) {
  std::array<double, 8> sums{};
  int64_t i = 0;
  for (; i + std::ssize(sums) <= count; i += std::ssize(sums)) {
    for (size_t lane = 0; lane < sums.size(); ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  double total = 0;
  for (; i < count; ++i) total += a[i] * b[i];
  for (const double sum : sums) total += sum;
  return total;
}

inline void add_multiple(double* target, double factor, const double* source, int64_t count) {
  for (int64_t i = 0; i < count; ++i) target[i] += factor * source[i];
}

// Divides by a power of 2 that brings the largest magnitude near 1, so that squares neither
// overflow nor vanish. Returns that power, or NaN if an element is not finite.
double scale_down(std::span<double> values);

// A Householder reflection, I - tau v v^T, that turns a vector into (beta, 0, 0...).
struct Reflection {
  double tau = 0;
  double beta = 0;
};
// Overwrites the vector with v, whose first element is 1. The signs are LAPACK's.
Reflection make_reflection(double* vector, int64_t count);

}  // namespace upslope::cpu
