// The matcher for epilogues that need no pass of their own; see epilogue.h.
#pragma once

#include <cmath>
#include <optional>

#include "kernels/program.h"

namespace upslope::cpu {

// A program of the first input x and perhaps one other, r, in the form
//
//   y = clamp(gain * x + residual_gain * r + shift, low, high)
//   result = is_rounded ? round(y) + offset : y
//
// Scaling, a residual, a ReLU and quantization come to this in any order.
struct AffineForm {
  double gain = 0;
  double residual_gain = 0;
  size_t residual = 0;  // which input r is, or 0 for none
  double shift = 0;
  double low = -INFINITY;
  double high = INFINITY;
  bool is_rounded = false;
  // A zero point. It is kept out of `shift`, where it would change which way ties round.
  double offset = 0;
  // No constants were folded and no steps merged, so the form gives the program's very bits.
  bool is_exact = true;

  bool clamps() const { return low != -INFINITY || high != INFINITY; }
};

// Nothing if the program cannot be written in that form, as with a GELU or two residuals.
std::optional<AffineForm> affine_form_of(const Program& program);

}  // namespace upslope::cpu
