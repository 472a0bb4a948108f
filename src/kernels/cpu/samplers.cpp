#include "kernels/cpu/samplers.h"

#include <cmath>
#include <limits>
#include <numbers>

namespace upslope::cpu {
namespace {

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
// The transformed rejection methods hold from this mean up.
constexpr double kMinRejectionMean = 10;

// SplitMix64 (Steele, Lea and Flood, 2014).
struct Sequence {
  uint64_t state;

  // In (0, 1).
  double uniform() {
    uint64_t bits = state += 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return (static_cast<double>((bits ^ bits >> 31) >> 12) + 0.5) * 0x1p-52;
  }

  double normal() {
    const double radius = std::sqrt(-2 * std::log(uniform()));
    return radius * std::cos(2 * std::numbers::pi * uniform());
  }
};

// Stirling's series is joined with the other terms, which for a large mean would cancel.
double log_poisson_mass(double k, double mean) {
  if (k < 20) return k * std::log(mean) - mean - std::log(std::tgamma(k + 1));
  const double correction = (1 - (1 - 2 / (7 * k * k)) / (30 * k * k)) / (12 * k);
  return k - mean - k * std::log1p((k - mean) / mean) - std::log(2 * std::numbers::pi * k) / 2 -
         correction;
}

// Walks up the masses from that of 0. `ratio(k)` is the mass of k + 1 over that of k.
template <typename Ratio>
double invert(Sequence sequence, double first_mass, const Ratio& ratio) {
  while (true) {  // rounding may leave the masses short of the uniform number
    double rest = sequence.uniform();
    double mass = first_mass;
    for (int k = 0; mass > 0; ++k) {
      if (rest <= mass) return k;
      rest -= mass;
      mass *= ratio(k);
    }
  }
}

// The hat function of Hörmann's transformed rejection (1993), whose papers give the constants.
struct Hat {
  double a;
  double b;
  double center;
  double height;
  double squeeze;  // below this, most candidates are accepted without their mass
};

template <typename LogMass>
double reject(Sequence sequence, const Hat& hat, double largest, const LogMass& log_mass) {
  while (true) {
    const double u = sequence.uniform() - 0.5;
    const double v = sequence.uniform();
    const double margin = 0.5 - std::abs(u);
    const double k = std::floor((2 * hat.a / margin + hat.b) * u + hat.center);
    if (k < 0 || k > largest) continue;
    if (margin >= 0.07 && v <= hat.squeeze) return k;
    if (std::log(v * hat.height / (hat.a / (margin * margin) + hat.b)) <= log_mass(k)) return k;
  }
}

}  // namespace

double draw_poisson(uint64_t key, double rate) {
  if (!std::isfinite(rate) || rate < 0) return kNaN;
  if (rate < kMinRejectionMean)
    return invert({key}, std::exp(-rate), [=](double k) { return rate / (k + 1); });
  const double b = 0.931 + 2.53 * std::sqrt(rate);
  const Hat hat{.a = -0.059 + 0.02483 * b,
                .b = b,
                .center = rate + 0.43,
                .height = 1.1239 + 1.1328 / (b - 3.4),
                .squeeze = 0.9277 - 3.6224 / (b - 2)};
  return reject({key}, hat, HUGE_VAL, [=](double k) { return log_poisson_mass(k, rate); });
}

double draw_binomial(uint64_t key, double count, double probability) {
  if (!std::isfinite(count) || count < 0 || std::isnan(probability) || probability < 0) return kNaN;
  if (probability > 0.5) return count - draw_binomial(key, count, 1 - probability);
  const double mean = count * probability;
  if (mean < kMinRejectionMean) {
    const double odds = probability / (1 - probability);
    return invert({key}, std::exp(count * std::log1p(-probability)),
                  [=](double k) { return odds * (count - k) / (k + 1); });
  }
  const double deviation = std::sqrt(mean * (1 - probability));
  const double b = 1.15 + 2.53 * deviation;
  const Hat hat{.a = -0.0873 + 0.0248 * b + 0.01 * probability,
                .b = b,
                .center = mean + 0.5,
                .height = (2.83 + 5.1 / b) * deviation,
                .squeeze = 0.92 - 4.2 / b};
  // But for a constant, the mass is that of independent Poisson counts of successes and failures.
  const auto log_mass = [=](double k) {
    return log_poisson_mass(k, mean) + log_poisson_mass(count - k, count - mean);
  };
  const double mode = std::floor(mean + probability);
  return reject({key}, hat, count, [&](double k) { return log_mass(k) - log_mass(mode); });
}

// Marsaglia and Tsang's method (2000).
double draw_log_gamma(uint64_t key, double shape) {
  if (!std::isfinite(shape) || shape < 0) return kNaN;
  Sequence sequence{key};
  // Gamma(a) is Gamma(a + 1) times a uniform number to the power 1 / a.
  const double boost = shape < 1 ? std::log(sequence.uniform()) / shape : 0;
  const double d = (shape < 1 ? shape + 1 : shape) - 1.0 / 3;
  while (true) {
    const double x = sequence.normal();
    const double root = 1 + x / (3 * std::sqrt(d));
    if (root <= 0) continue;
    const double v = root * root * root;
    const double u = sequence.uniform();
    if (u < 1 - 0.0331 * x * x * x * x || std::log(u) < x * x / 2 + d * (1 - v + std::log(v)))
      return std::log(d * v) + boost;
  }
}

// The slope is minus the derivative of the distribution function by the shape, over x times the
// density. The power series of the incomplete gamma function gives it term by term.
double log_gamma_slope(double shape, double digamma, double logarithm) {
  // The series has some 9 sqrt(shape) terms. From here, an expansion in 1 / shape is within 1e-6.
  constexpr double kMaxSeriesShape = 4096;
  if (shape > kMaxSeriesShape) {
    const double excess = logarithm - std::log(shape);
    return ((excess == 0 ? 1 : excess / std::expm1(excess)) + 1 / (6 * shape)) / shape;
  }
  const double x = std::exp(logarithm);
  double slope = 0;
  double total = 0;
  double term = 1 / shape;
  for (double next = shape + 1; term > 1e-17 * total; ++next) {
    slope += term * (digamma - logarithm);
    total += term;
    term *= x / next;
    digamma += 1 / next;
  }
  return slope;
}

}  // namespace upslope::cpu
