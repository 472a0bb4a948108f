#pragma once

#include <cmath>
#include <optional>

#include "kernels/program.h"

namespace upslope::cpu {

// clamp(gain * first input + residual_gain * another input + shift, low, high), perhaps rounded.
// Scaling, a residual, a ReLU and quantising come to this in any order.
struct AffineForm {
  double gain = 0;
  double residual_gain = 0;
  size_t residual = 0;  // which input, or 0 for none
  double shift = 0;
  double low = -INFINITY;
  double high = INFINITY;
  bool is_rounded = false;
  double added = 0;  // after the rounding, whose ties it would otherwise move
};

std::optional<AffineForm> affine_form_of(const Program& program);

}  // namespace upslope::cpu
