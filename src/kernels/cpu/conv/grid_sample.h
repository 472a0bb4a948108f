#pragma once

#include "kernels/kernel.h"

namespace upslope::cpu {

enum class GridPadding : uint8_t { zeros, border, reflection };

struct GridSampling {
  int64_t width = 2;  // taps along each axis: 1, 2 or 4
  GridPadding padding = GridPadding::zeros;
  bool aligns_corners = false;
};

// Reads [batch, channels, height, width] at the points of a grid, [batch, rows, columns, 2]. Null
// for other ranks, for types that do not compute in float32, and if the points are few.
KernelPtr prepare_grid_sample(const GridSampling& how, const Operands& operands);

}  // namespace upslope::cpu
