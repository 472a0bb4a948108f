#include "kernels/cpu/simd/piecewise.h"

#include <array>
#include <cmath>
#include <numbers>

namespace upslope::cpu {
namespace {

using Polynomial = std::array<double, Piecewise::kDegree + 1>;

// The polynomial in x - centre that meets the function at the Chebyshev points within `radius` of
// the centre. One of them is the centre itself.
Polynomial interpolate(double (*function)(double), double centre, double radius) {
  constexpr int kDegree = Piecewise::kDegree;
  Polynomial points;
  Polynomial differences;
  for (int i = 0; i <= kDegree; ++i) {
    points[i] = radius * std::sin(std::numbers::pi * (i - kDegree / 2.0) / (kDegree + 1));
    differences[i] = function(centre + points[i]);
  }
  for (int order = 1; order <= kDegree; ++order) {
    for (int i = kDegree; i >= order; --i)
      differences[i] = (differences[i] - differences[i - 1]) / (points[i] - points[i - order]);
  }
  Polynomial result{};
  for (int i = kDegree; i >= 0; --i) {
    for (int power = kDegree; power >= 0; --power)
      result[power] = (power > 0 ? result[power - 1] : differences[i]) - points[i] * result[power];
  }
  result[0] = function(centre);
  return result;
}

// The first piece is centred on 0, so that tiny arguments keep their precision.
Piecewise fit(double (*function)(double), float scale) {
  const auto start = [&](int piece) {
    return (std::ldexp(1 + piece % 4 / 4.0, piece / 4) - 1) / scale;
  };
  Piecewise result{.scale = scale};
  for (int piece = 0; piece < Piecewise::kPieces; ++piece) {
    const auto centre = static_cast<float>(piece == 0 ? 0 : (start(piece) + start(piece + 1)) / 2);
    const Polynomial polynomial = interpolate(function, centre, start(piece + 1) - centre);
    // A piece has its place by the low bits of the exponent, which start at 3.
    const int place = (piece + 12) % Piecewise::kPieces;
    result.centres[place] = result.limit = centre;
    for (int power = 0; power <= Piecewise::kDegree; ++power)
      result.coefficients[power][place] = static_cast<float>(polynomial[power]);
  }
  return result;
}

}  // namespace

const Piecewise kErfPieces = fit([](double x) { return std::erf(x); }, 3.5F);

}  // namespace upslope::cpu
