#include "kernels/cpu/linalg/matrices.h"

#include <algorithm>
#include <cmath>

#include "core/interrupt.h"
#include "kernels/cpu/movement/tile_copy.h"
#include "kernels/cpu/reduce/rows.h"

namespace upslope::cpu {
namespace {

DenseMatrix matrix_like(const Layout& layout, double* data) {
  return {data, layout.sizes[layout.rank() - 2], layout.sizes.back()};
}

Tile tile_of(const DenseMatrix& matrix) {
  return {reinterpret_cast<std::byte*>(matrix.data), matrix.columns, 1};
}

// Matrix number `index` of an operand.
Tile tile_of(const Layout& layout, Address first, int64_t index) {
  int64_t offset = 0;
  for (int64_t axis = layout.rank() - 3; axis >= 0; --axis) {
    offset += index % layout.sizes[axis] * layout.strides[axis];
    index /= layout.sizes[axis];
  }
  return {first.host() + offset * static_cast<int64_t>(item_size(layout.dtype)),
          layout.strides[layout.rank() - 2], layout.strides.back()};
}

}  // namespace

KernelPtr prepare_for_each_matrix(const Operands& operands, MatrixRoutine routine) {
  const Layout& first = operands.inputs[0];
  int64_t count = 1;
  for (int64_t axis = 0; axis < first.rank() - 2; ++axis) count *= first.sizes[axis];
  int64_t elements = 0;
  for (const Layouts* layouts : {&operands.inputs, &operands.outputs}) {
    for (const Layout& layout : *layouts) elements += layout.count() / count;
  }
  const int64_t slots = std::min<int64_t>(count, max_threads());
  const int64_t cost = elements * first.sizes.back();
  const auto run = [=](const Launch& launch) {
    for_each_row(count, cost, [&](int64_t index, int slot) {
      check_interrupt();
      double* free = launch.scratch.host<double>() + (slots == count ? index : slot) * elements;
      std::fill_n(free, elements, 0);
      SmallVector<DenseMatrix, 4> matrices;
      const auto add_matrix = [&](const Layout& layout) {
        matrices.push_back(matrix_like(layout, free));
        free += matrices.back().elements().size();
        return matrices.back();
      };
      for (size_t i = 0; i < operands.inputs.size(); ++i) {
        const Layout& layout = operands.inputs[i];
        const DenseMatrix copy = add_matrix(layout);
        if (layout.count() == 0) continue;
        tile_copy(layout.dtype, DType::float64)(tile_of(layout, launch.inputs[i], index),
                                                tile_of(copy), copy.rows, copy.columns);
      }
      for (const Layout& layout : operands.outputs) add_matrix(layout);
      routine({matrices.begin(), matrices.end()});
      for (size_t i = 0; i < operands.outputs.size(); ++i) {
        const Layout& layout = operands.outputs[i];
        const DenseMatrix& result = matrices[operands.inputs.size() + i];
        if (layout.count() == 0) continue;
        tile_copy(DType::float64, layout.dtype)(tile_of(result),
                                                tile_of(layout, launch.outputs[i], index),
                                                result.rows, result.columns);
      }
    });
  };
  return kernel_of(run, slots * elements * sizeof(double));
}

double scale_down(std::span<double> values) {
  double largest = 0;
  for (const double value : values) {
    if (!std::isfinite(value)) return NAN;
    largest = std::max(largest, std::abs(value));
  }
  if (largest == 0) return 1;
  const int exponent = std::max(std::ilogb(largest), -1000);
  const double factor = std::ldexp(1.0, -exponent);
  for (double& value : values) value *= factor;
  return std::ldexp(1.0, exponent);
}

Reflection make_reflection(double* vector, int64_t count) {
  const double scale = scale_down({vector, static_cast<size_t>(count)});
  const double alpha = std::exchange(vector[0], 1);
  const double rest = dot_of(vector + 1, vector + 1, count - 1);
  if (rest == 0) return {0, alpha * scale};
  const double beta = -std::copysign(std::sqrt(alpha * alpha + rest), alpha);
  for (int64_t i = 1; i < count; ++i) vector[i] /= alpha - beta;
  return {(beta - alpha) / beta, beta * scale};
}

}  // namespace upslope::cpu
