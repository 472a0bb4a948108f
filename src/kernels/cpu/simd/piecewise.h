// An odd function that levels off, as a piecewise polynomial in |x|. A vector of 16 lanes looks
// each coefficient up in one instruction, so this takes half the time of a formula with exp.
#pragma once

namespace upslope::cpu {

// The piece follows from the exponent and the top two mantissa bits of 1 + scale * |x|.
struct Piecewise {
  static constexpr int kPieces = 16;
  static constexpr int kDegree = 6;

  float scale;
  float limit;  // a size from which the function rounds to 1
  alignas(64) float centres[kPieces];
  alignas(64) float coefficients[kDegree + 1][kPieces];  // of the powers of |x| - centre
};

extern const Piecewise kErfPieces;

}  // namespace upslope::cpu
